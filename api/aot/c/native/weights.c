/* Loading and saving safetensors files, as runtime/weights.py does. */

static int fits(const Tensor *tensor, const Variable *variable) {
    return tensor && !strcmp(tensor->dtype, variable->dtype) && tensor->rank == variable->rank &&
           !memcmp(tensor->shape, variable->shape, 8 * variable->rank);
}

/* Find a variable's tensor, as WeightFile.arrays does. */
static int locate(Model *model, const char *path, const Contents *contents, const Variable *variable, const Tensor **found) {
    const char *name = variable->name, *other_name = NULL, *ambiguity = NULL;
    if (contents->record_count) {
        const Record *record;
        ambiguity = choose(variable, contents->records, contents->record_count, &record);
        if (record) name = record->name;
    } else if (!contents->format) {
        other_name = variable->by_position;
    } else if (!strcmp(contents->format, BY_POSITION)) {
        name = variable->by_position, other_name = contents->is_checkpoint ? variable->by_position_alone : NULL;
    }
    const Tensor *tensor = tensor_named(contents, name), *other = other_name ? tensor_named(contents, other_name) : NULL;
    if (tensor != other && fits(tensor, variable) && fits(other, variable))
        ambiguity = contents->format ? OLD_CHECKPOINT : NO_FORMAT;
    if (ambiguity) return fail(model, ERROR_FILE, "%s does not fit: '%s' %s", path, variable->name, ambiguity);
    *found = tensor = !tensor || fits(other, variable) ? other : tensor;
    if (!tensor) return fail(model, ERROR_FILE, "%s has no value for '%s'", path, variable->name);
    if (fits(tensor, variable)) return OK;
    fail(model, ERROR_FILE, "'%s' is %s of shape ", variable->name, variable->dtype);
    append_shape(model, variable->rank, variable->shape);
    APPEND(model, ", but %s has %s of shape ", path, tensor->dtype);
    append_shape(model, tensor->rank < MOST_AXES ? tensor->rank : MOST_AXES, tensor->shape);
    return ERROR_FILE;
}

static int load(Model *model, const char *path) {
    const Tensor *tensors[VARIABLE_COUNT + 1];
    Contents contents = {0};
    char *content = NULL;
    struct stat facts;
    int status;
    FILE *file = fopen(path, "rbe");
    if (!file || fstat(fileno(file), &facts))
        status = fail(model, ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
    else if (!(content = allocate(facts.st_size)))
        status = fail(model, ERROR_MEMORY, "there is no memory to read %s", path);
    else
        status = parse(model, path, content, fread(content, 1, facts.st_size, file), &contents);
    for (int number = 0; !status && number < VARIABLE_COUNT; number++) {
        status = locate(model, path, &contents, &VARIABLES[number], &tensors[number]);
        for (int earlier = 0; !status && earlier < number; earlier++)
            if (tensors[earlier] == tensors[number])
                status = fail(model, ERROR_FILE, "%s has no value for '%s'", path, VARIABLES[number].name);
    }
    for (int number = 0; !status && number < VARIABLE_COUNT; number++) {
        transfer(&VARIABLES[number], &LAYOUTS[model->target][number], model->variables[number],
                 contents.data + tensors[number]->span[0], 1);
        model->versions[number]++;
    }
    if (!status) model->fork_entropy = fork_entropy;
    if (file) fclose(file);
    free(content), free(contents.tensors), free(contents.records);
    return status;
}

/* The length of a path's folder, with its last slash. */
static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 - path : 0;
}

/* Saving follows runtime/files.py. `folder` is empty or ends with a slash. */
static void remove_abandoned_files(const char *folder) {
    DIR *entries = opendir(*folder ? folder : ".");
    for (struct dirent *each; entries && (each = readdir(entries));) {
        const char *suffix = strrchr(each->d_name, '.');
        if (!suffix || strcmp(suffix, TEMPORARY_SUFFIX)) continue;
        int temporary = openat(dirfd(entries), each->d_name, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (temporary < 0) continue;
        if (!flock(temporary, LOCK_EX | LOCK_NB)) unlinkat(dirfd(entries), each->d_name, 0);
        close(temporary);
    }
    if (entries) closedir(entries);
}

/* A new and locked file. Its name is added to `name`, which holds the folder's. */
static FILE *open_temporary_file(char *name) {
    char *end = name + strlen(name);
    for (unsigned attempt = 0;; attempt++) {
        sprintf(end, ".%x-%llx-%x" TEMPORARY_SUFFIX, (unsigned)getpid(), (unsigned long long)name, attempt);
        FILE *file = fopen(name, "wbxe");
        if (!file && errno == EEXIST) continue;
        if (!file) return NULL;
        flock(fileno(file), LOCK_EX);
        if (!access(name, F_OK)) return file;
        fclose(file);
    }
}

/* Where a path's links lead, even if no file is there yet. Returns 0, or -1 with errno set. */
static int follow_links(const char *path, char target[PATH_MAX]) {
    char link[PATH_MAX];
    ssize_t length = snprintf(target, PATH_MAX, "%s", path);
    for (int links = 0; length < PATH_MAX; links++) {
        if ((length = readlink(target, link, PATH_MAX - 1)) < 0) return 0;
        if (links == 40) return errno = ELOOP, -1;
        link[length] = 0;
        size_t kept = *link == '/' ? 0 : folder_length(target);
        length = kept + snprintf(target + kept, PATH_MAX - kept, "%s", link);
    }
    return errno = ENAMETOOLONG, -1;
}

/* Returns 0, or -1 with errno set. */
static int write_atomically(const char *path, const char *content, size_t size) {
    struct stat old;
    int exists = !stat(path, &old), in_place = exists && !S_ISREG(old.st_mode);
    char target[PATH_MAX], temporary[PATH_MAX + 64] = {0};
    if ((exists && access(path, W_OK)) || follow_links(path, target)) return -1;
    memcpy(temporary, target, folder_length(target));
    if (!in_place) remove_abandoned_files(temporary);
    FILE *file = in_place ? fopen(path, "wbe") : open_temporary_file(temporary);
    if (file && exists && !in_place) fchmod(fileno(file), old.st_mode & 0777);
    int written = file && fwrite(content, 1, size, file) == size && !fflush(file);
    int failed = !written || (!in_place && (fsync(fileno(file)) || rename(temporary, target))), cause = errno;
    if (file && failed && !in_place) unlink(temporary);
    if (file) fclose(file);
    errno = cause;
    return -failed;
}

static int save(Model *model, const char *path) {
    size_t size = sizeof HEADER - 1;
    char *content = allocate(size + WEIGHT_BYTES);
    if (!content) return fail(model, ERROR_MEMORY, "there is no memory to write %s", path);
    memcpy(content, HEADER, size);
    for (int number = 0; number < VARIABLE_COUNT; number++) {
        const Variable *variable = &VARIABLES[number];
        transfer(variable, &LAYOUTS[model->target][number], model->variables[number], content + size, 0);
        size += element_count(variable->rank, variable->shape) * variable->itemsize;
    }
    print_checksum(content, size, content + CHECKSUM_END - 8);
    int status = OK;
    if (write_atomically(path, content, size))
        status = fail(model, ERROR_FILE, "cannot write %s: %s", path, strerror(errno));
    free(content);
    return status;
}
