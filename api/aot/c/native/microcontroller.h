/* Make a model, with the weights that the library holds, in a buffer of any alignment. It uses no other memory but the
 * stack, and needs no freeing. If this fails, *model can still be asked for the error.
 *
 *     static char buffer[${PREFIX}_BUFFER_BYTES];
 *     ${prefix}_model *model;
 *     if (${prefix}_create_in(&model, buffer, sizeof buffer)) report(${prefix}_error(model));
 *
 * Frozen variables stay in flash, where they cannot be set or loaded. A buffer of ${PREFIX}_UNFROZEN_BYTES holds them too.
 */
#define ${PREFIX}_BUFFER_BYTES $buffer_bytes
#define ${PREFIX}_UNFROZEN_BYTES $unfrozen_bytes
int ${prefix}_create_in(${prefix}_model **model, void *buffer, size_t bytes);
