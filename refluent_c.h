/* Refluent's C interface, in C99: run a program or a model, and its gradients, on your own buffers.
 *
 * Every function gives a status, and none lets an exception out. A handle that is null, freed or of the other kind is
 * an error, and never a crash. Any thread may use any handle; threads that use the same one take turns. Text is UTF-8.
 */
#ifndef REFLUENT_C_H
#define REFLUENT_C_H

/* NOLINTBEGIN(modernize-*): this is C. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A program, with the values of its parameters. */
typedef struct refluent_opaque_model* refluent_model;
/* A model's program, bound to buffers for its inputs and results. */
typedef struct refluent_opaque_call* refluent_call;

/* A later release may add codes, so take any but REFLUENT_OK for a failure. */
typedef int refluent_status;
enum {
  REFLUENT_OK = 0,
  REFLUENT_ERROR_INVALID = 1,  /* A pointer, a name, a type or a file that does not fit, or sizes that disagree. */
  REFLUENT_ERROR_HANDLE = 2,   /* A handle that is null, freed or of the other kind. */
  REFLUENT_ERROR_SIZE = 3,     /* A buffer whose shape or capacity is not what the program needs. */
  REFLUENT_ERROR_GRADIENT = 4, /* A gradient that does not exist, or would be wrong. */
  REFLUENT_ERROR_CHECK = 5,    /* A condition of the program was false. */
  REFLUENT_ERROR_INDEX = 6,    /* An index was out of range. */
  REFLUENT_ERROR_MEMORY = 7,   /* There was too little. The same call may succeed later. */
  REFLUENT_ERROR_INTERNAL = 8  /* A fault of Refluent's own, or of the system. */
};

typedef int refluent_type;
enum {
  REFLUENT_BOOL = 1, /* One byte, which is 0 or 1. */
  REFLUENT_INT32 = 2,
  REFLUENT_INT64 = 3,
  REFLUENT_UINT32 = 4,
  REFLUENT_UINT64 = 5,
  REFLUENT_FLOAT32 = 6,
  REFLUENT_FLOAT64 = 7,
  REFLUENT_BFLOAT16 = 8, /* Elements of these two have 16 bits. */
  REFLUENT_FLOAT16 = 9
};

enum { REFLUENT_MAX_RANK = 16, REFLUENT_UNKNOWN = -1 };

typedef struct refluent_description {
  const char* name; /* It lasts until the handle that gave it is freed. */
  refluent_type type;
  int rank;
  int64_t shape[REFLUENT_MAX_RANK]; /* REFLUENT_UNKNOWN is a size that only a run decides. */
} refluent_description;

/* Why this thread's last failure happened, or "". It lasts until the thread's next failure. */
const char* refluent_message(void);

/* Reads a program file, an ONNX file or a Paddle model. `state` is NULL, or a safetensors or .npz file of parameters.
 * After a failure, `*model` is NULL. */
refluent_status refluent_load(const char* path, const char* state, refluent_model* model);
/* Writes the parameters as safetensors, with the updates that runs have made. */
refluent_status refluent_save_state(refluent_model model, const char* path);
/* The model's calls go on working. */
refluent_status refluent_free_model(refluent_model model);

refluent_status refluent_count_inputs(refluent_model model, int* count);
refluent_status refluent_count_outputs(refluent_model model, int* count);
refluent_status refluent_describe_input(refluent_model model, int index, refluent_description* description);
refluent_status refluent_describe_output(refluent_model model, int index, refluent_description* description);

/* Adds an output called `name`: the gradient of the sum of the value `of`, with respect to the value `wrt`. It can be
 * differentiated again. After a failure, the model is as it was. */
refluent_status refluent_gradient(refluent_model model, const char* of, const char* wrt, const char* name);

/* Makes a call of the model's program as it is now. Calls share the model's parameters, and those that update none run
 * side by side. `device` is "cpu", "cuda", "reference" or NULL for the first. With 0 `threads`, there is one for each
 * processor. After a failure, `*call` is NULL. */
refluent_status refluent_prepare(refluent_model model, const char* device, int threads, refluent_call* call);
refluent_status refluent_free_call(refluent_call call);

/* Makes every later run read an input from `elements`, which are dense, row-major and of the input's own type. Nothing
 * is copied, so change them between runs as you please, and feed again only if their address or shape changes. */
refluent_status refluent_feed(refluent_call call, const char* name, const void* elements, refluent_type type, int rank,
                              const int64_t* shape);

/* Makes every later run compute the value with this name, and write it to `elements`, which has room for `capacity` of
 * them. That must be their exact number, if the program knows it. The buffer may be one that is fed too. */
refluent_status refluent_fetch(refluent_call call, const char* name, void* elements, refluent_type type,
                               int64_t capacity);

/* Computes the fetches, and stores the program's updates. After a failure it has stored none, and the fetches' buffers
 * may hold anything. The first run after a feed or a fetch may compile. */
refluent_status refluent_run(refluent_call call);

/* Gives the shape that a fetch had in the last run, even if that run failed because its buffer was too small. */
refluent_status refluent_describe_result(refluent_call call, const char* name, refluent_description* description);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
