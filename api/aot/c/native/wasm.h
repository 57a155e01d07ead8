/* An instance of the WebAssembly module is one model. Only the JavaScript beside it calls these. */
${prefix}_model *${prefix}_create(void);
void *${prefix}_stage(${prefix}_model *model, size_t bytes);
