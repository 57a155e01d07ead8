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

/* The dtype of the elements in logical order. A file may hold 16-bit floats for a float32 variable. */
typedef enum { OWN_DTYPE, FLOAT16, BFLOAT16 } Encoding;

/* The bits of the float32 that equals a 16-bit float. */
static uint32_t widened(const char *element, Encoding encoding) {
    uint16_t half;
    memcpy(&half, element, sizeof half);
    if (encoding == BFLOAT16) return (uint32_t)half << 16;
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFF, rebias = 127 - 15;
    if (rest >= 0x7C00) return sign | 0x7F800000 | rest << 13; /* infinity or NaN */
    if (!rest) return sign;
    for (; rest < 0x400; rest <<= 1) rebias--; /* a denormal float16 is a normal float32 */
    return sign | ((rest << 13) + (rebias << 23));
}

/* Transfers the axes from `axis` on. Returns the end of their elements in `logical`, or NULL at a difference. */
static char *transfer_axes(const Variable *variable, const Layout *layout, int axis, char *stored, char *logical, Transfer kind,
                           Encoding encoding) {
    if (axis == variable->rank) {
        uint32_t wide = encoding ? widened(logical, encoding) : 0;
        char *element = encoding ? (char *)&wide : logical;
        if (kind == COMPARING && memcmp(stored, element, variable->itemsize)) return NULL;
        if (kind != COMPARING) memcpy(kind == PACKING ? stored : logical, kind == PACKING ? element : stored, variable->itemsize);
        return logical + (encoding ? 2 : variable->itemsize);
    }
    for (int64_t index = 0; logical && index < variable->shape[axis]; index++) {
        char *part = stored + offset_along(layout, axis, index) * variable->itemsize;
        logical = transfer_axes(variable, layout, axis + 1, part, logical, kind, encoding);
    }
    return logical;
}

/* Copy a variable from its logical order to its layout or back, or compare the two. Returns whether they are now equal. */
static int transfer(const Variable *variable, const Layout *layout, char *stored, char *logical, Transfer kind, Encoding encoding) {
    return transfer_axes(variable, layout, 0, stored, logical, kind, encoding) != NULL;
}
