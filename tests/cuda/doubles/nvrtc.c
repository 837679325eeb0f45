/* The NVRTC double. The tests hand in a compiler for the host, and the "cubin" is the path of its output. */
#include <stdlib.h>
#include <string.h>

typedef struct { char *source, name[256], output[8192]; } Program;

/* Writes the path, or else the log, to `output`. */
int (*double_compile)(const char *source, int count, const char **options, char *output);

int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 0; return 0; }
int nvrtcAddNameExpression(Program *program, const char *name) { return 0; }
int nvrtcGetLoweredName(Program *program, const char *name, const char **lowered) { *lowered = strncpy(program->name, name, 255); return 0; }
int nvrtcGetCUBINSize(Program *program, size_t *size) { *size = strlen(program->output) + 1; return 0; }
int nvrtcGetCUBIN(Program *program, char *cubin) { strcpy(cubin, program->output); return 0; }
int nvrtcGetProgramLogSize(Program *program, size_t *size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetProgramLog(Program *program, char *log) { return nvrtcGetCUBIN(program, log); }

int nvrtcCreateProgram(Program **program, const char *source, const char *file, int count, char **headers, char **names) {
    *program = calloc(1, sizeof **program);
    (*program)->source = strdup(source);
    return 0;
}

int nvrtcCompileProgram(Program *program, int count, const char **options) {
    return double_compile(program->source, count, options, program->output);
}

int nvrtcDestroyProgram(Program **program) {
    free((*program)->source);
    free(*program);
    return 0;
}
