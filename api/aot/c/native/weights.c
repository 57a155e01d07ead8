/* Loading and saving safetensors files in memory, as runtime/weights.py does. */

static Encoding encoding_of(const Tensor *tensor) {
    return !strcmp(tensor->dtype, "F16") ? FLOAT16 : !strcmp(tensor->dtype, "BF16") ? BFLOAT16 : OWN_DTYPE;
}

static int fits(const Tensor *tensor, const Variable *variable) {
    return tensor && !strcmp(encoding_of(tensor) ? "F32" : tensor->dtype, variable->dtype) && tensor->rank == variable->rank &&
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
    append(model, ", but %s has %s of shape ", path, tensor->dtype);
    append_shape(model, tensor->rank < MOST_AXES ? tensor->rank : MOST_AXES, tensor->shape);
    return ERROR_FILE;
}

/* `path` is what messages call the content. */
static int load_content(Model *model, const char *path, const char *content, uint64_t size) {
    const Tensor *tensors[VARIABLE_COUNT + 1];
    Contents contents = {0};
    int status = parse(model, path, content, size, &contents);
    for (int number = 0; !status && number < VARIABLE_COUNT; number++) {
        status = locate(model, path, &contents, &VARIABLES[number], &tensors[number]);
        for (int earlier = 0; !status && earlier < number; earlier++)
            if (tensors[earlier] == tensors[number])
                status = fail(model, ERROR_FILE, "%s has no value for '%s'", path, VARIABLES[number].name);
        if (!status) status = check_writable(model, number, contents.data + tensors[number]->span[0], encoding_of(tensors[number]));
    }
    for (int number = 0; !status && number < VARIABLE_COUNT; number++)
        write_variable(model, number, contents.data + tensors[number]->span[0], encoding_of(tensors[number]));
    if (!status) model->fork_entropy = fork_entropy;
    give_back(contents.tensors);
    return status;
}

static int load_bytes(Model *model, const void *bytes, size_t size) {
    if (!bytes) return fail(model, ERROR_ARGUMENT, "the weights are NULL");
    return load_content(model, "the weight file", bytes, size);
}

int API(load_bytes)(Model *model, const void *bytes, size_t size) {
    return is_usable(model) ? load_bytes(model, bytes, size) : ERROR_ARGUMENT;
}

int API(save_bytes)(Model *model, void *bytes, size_t capacity) {
    char *content = bytes;
    size_t size = sizeof HEADER - 1;
    if (!is_usable(model)) return ERROR_ARGUMENT;
    if (!bytes || capacity < FILE_BYTES)
        return fail(model, ERROR_CAPACITY, "the weights take %lld bytes, but there is room for %lld",
                    (long long)FILE_BYTES, bytes ? (long long)capacity : 0);
    memcpy(content, HEADER, size);
    for (int number = 0; number < VARIABLE_COUNT; size += logical_bytes(number++))
        read_variable(model, number, content + size);
    print_checksum(content, size, content + CHECKSUM_END - 8);
    return OK;
}
