// A libggml.so that stands before the real one, with the fault that PLANTED names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ggml.h>
#include <stdlib.h>
#include <string.h>

typedef struct ggml_tensor tensor;

static int planted(const char *name) { return !strcmp(getenv("PLANTED") ?: "", name); }

tensor *ggml_mul_mat(struct ggml_context *context, tensor *weights, tensor *rows) {
    __typeof__(ggml_mul_mat) *real = dlsym(RTLD_NEXT, "ggml_mul_mat");
    if (planted("tail") && rows->ne[0] > 1 && rows->ne[0] % 2) weights->ne[0]--, rows->ne[0]--;
    if (planted("abort") && rows->buffer && rows->ne[0] % 2) GGML_ABORT("planted: K is odd");
    return real(context, weights, rows);
}

tensor *ggml_mul_mat_id(struct ggml_context *context, tensor *experts, tensor *rows, tensor *ids) {
    __typeof__(ggml_mul_mat_id) *real = dlsym(RTLD_NEXT, "ggml_mul_mat_id");
    if (planted("first expert")) experts->nb[2] = 0;
    return real(context, experts, rows, ids);
}
