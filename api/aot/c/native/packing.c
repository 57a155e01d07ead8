/* Copies a variable into its layout and out of it, as runtime/values/packing.py does. */

/* The number of stored elements, padding included. */
static int64_t stored_count(const Layout *layout) {
    int64_t count = 1;
    for (int number = 0; number < layout->dimension_count; number++) count *= layout->dimensions[number].extent;
    return count;
}

/* What the index along one axis adds to an element's offset. */
static int64_t offset_along(const Layout *layout, int axis, int64_t index) {
    int64_t offset = 0;
    for (int number = 0; number < layout->dimension_count; number++) {
        const Dimension *dimension = &layout->dimensions[number];
        offset *= dimension->extent;
        if (dimension->axis != axis) continue;
        int64_t position = dimension->step == 1 ? index : index / dimension->step;
        offset += position, index -= position * dimension->step;
    }
    return offset;
}

typedef enum { UNPACKING, PACKING, COMPARING } Transfer;

/* Transfers the axes from `axis` on. Returns the end of their elements in `logical`, or NULL at a difference. */
static char *transfer_axes(const Variable *variable, const Layout *layout, int axis, char *stored, char *logical, Transfer kind) {
    if (axis == variable->rank) {
        if (kind == COMPARING && memcmp(stored, logical, variable->itemsize)) return NULL;
        if (kind != COMPARING) memcpy(kind == PACKING ? stored : logical, kind == PACKING ? logical : stored, variable->itemsize);
        return logical + variable->itemsize;
    }
    for (int64_t index = 0; logical && index < variable->shape[axis]; index++) {
        char *part = stored + offset_along(layout, axis, index) * variable->itemsize;
        logical = transfer_axes(variable, layout, axis + 1, part, logical, kind);
    }
    return logical;
}

/* Copy a variable from its logical order to its layout or back, or compare the two. Returns whether they are now equal. */
static int transfer(const Variable *variable, const Layout *layout, char *stored, char *logical, Transfer kind) {
    return transfer_axes(variable, layout, 0, stored, logical, kind) != NULL;
}
