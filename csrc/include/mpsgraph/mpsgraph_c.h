// The C API of mpsgraph, in C99. It is stable in source only: rebuild against each release.
//
// - Every call returns a status. Its results go through its last arguments, and only if it succeeds.
// - A list is a pointer and a count, and the pointer of an empty list may be null.
// - A handle is checked on every use, so one that is null, freed or of another kind is an error.
// - Give each graph, data, executable and run to `mpsg_free`. A tensor belongs to its graph.
// - Text and lists in a result last as long as the handle that was asked.
// - One thread edits a graph at a time. Anything else may be shared between threads.
#ifndef MPSGRAPH_C_H
#define MPSGRAPH_C_H

// NOLINTBEGIN: this is C
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpsg_graph mpsg_graph;
typedef struct mpsg_tensor mpsg_tensor;          // a value of a graph
typedef struct mpsg_data mpsg_data;              // a strided view of memory on some device
typedef struct mpsg_executable mpsg_executable;  // a graph compiled for one device
typedef struct mpsg_run mpsg_run;                // a run that has been submitted
typedef struct mpsg_region mpsg_region;          // the branch or loop body that a callback is building

// Errors.

typedef int32_t mpsg_status;
enum {
  MPSG_OK,
  MPSG_USAGE_ERROR,
  MPSG_SHAPE_ERROR,
  MPSG_DTYPE_ERROR,
  MPSG_BOUNDS_ERROR,
  MPSG_FORMAT_ERROR,
  MPSG_UNSUPPORTED_ERROR,
  MPSG_OUT_OF_MEMORY_ERROR,
  MPSG_DEVICE_ERROR
};

// The message of this thread's last failed call, until its next one fails. Never null.
const char* mpsg_last_error(void);

// Null is allowed. Whatever was made from the handle stays valid, except a graph's tensors.
mpsg_status mpsg_free(const void* handle);

// Dtypes and devices.

typedef int32_t mpsg_dtype;
enum {
  MPSG_NO_DTYPE,  // where a dtype is optional
  MPSG_BOOL,
  MPSG_INT8,
  MPSG_INT16,
  MPSG_INT32,
  MPSG_INT64,
  MPSG_UINT8,
  MPSG_UINT16,
  MPSG_UINT32,
  MPSG_UINT64,
  MPSG_FLOAT16,
  MPSG_BFLOAT16,
  MPSG_FLOAT32,
  MPSG_FLOAT64
};

mpsg_status mpsg_dtype_name(mpsg_dtype dtype, const char** name);
mpsg_status mpsg_dtype_size(mpsg_dtype dtype, size_t* bytes);

// This machine's devices, best first. Wherever a device is named, null is the default one.
mpsg_status mpsg_devices(const char* const** names, size_t* count);

typedef struct mpsg_statistics {
  int64_t bytes_copied;     // since the process started
  int64_t bytes_allocated;  // live
  int64_t handles;          // live, tensors included
} mpsg_statistics;

mpsg_status mpsg_stats(mpsg_statistics* statistics);

// Data.

typedef struct mpsg_layout {
  mpsg_dtype dtype;
  const int64_t* shape;
  size_t rank;
  const int64_t* strides;  // in bytes; null is dense
} mpsg_layout;

// Memory of the caller's, which a view borrows.
typedef struct mpsg_memory {
  const void* address;
  size_t size;    // in bytes
  size_t offset;  // of the first element
  bool writable;
  // Called once nothing uses the memory, on any thread, and only if wrapping succeeded. Without it, the
  // memory must outlive every view and all work on it.
  void (*release)(void* context);
  void* context;
} mpsg_memory;

// Neither of these copies. `buffer` is an id<MTLBuffer> of the `metal` device, which the view retains.
mpsg_status mpsg_data_wrap(const mpsg_memory* memory, const mpsg_layout* layout, mpsg_data** data);
mpsg_status mpsg_data_wrap_metal(void* buffer, size_t offset, const mpsg_layout* layout, mpsg_data** data);
mpsg_status mpsg_data_empty(const int64_t* shape, size_t rank, mpsg_dtype dtype, const char* device,
                            mpsg_data** data);
mpsg_status mpsg_data_zeros(const int64_t* shape, size_t rank, mpsg_dtype dtype, const char* device,
                            mpsg_data** data);

mpsg_status mpsg_data_layout(const mpsg_data* data, mpsg_layout* layout);
mpsg_status mpsg_data_device(const mpsg_data* data, const char** device);

// A view if strides can express the shape, else a copy. One extent may be -1.
mpsg_status mpsg_data_reshape(const mpsg_data* data, const int64_t* shape, size_t rank, mpsg_data** result);
mpsg_status mpsg_data_transpose(const mpsg_data* data, const int64_t* axes, size_t rank, mpsg_data** result);
// A view of `count` elements along an axis, from `start` on and `step` apart.
mpsg_status mpsg_data_slice(const mpsg_data* data, int64_t axis, int64_t start, int64_t count, int64_t step,
                            mpsg_data** result);
// A view if the device can address the memory, else a copy.
mpsg_status mpsg_data_to(const mpsg_data* data, const char* device, mpsg_data** result);
// Always a dense copy, on the same device.
mpsg_status mpsg_data_copy(const mpsg_data* data, mpsg_data** result);

// These wait for pending work. The first two need a dense view that the host can see.
mpsg_status mpsg_data_bytes(const mpsg_data* data, const void** bytes, size_t* size);
mpsg_status mpsg_data_mutable_bytes(const mpsg_data* data, void** bytes, size_t* size);
// The id<MTLBuffer> of data on `metal`, and where the first element is in it. Keep `data` while you use it.
mpsg_status mpsg_data_metal_buffer(const mpsg_data* data, void** buffer, size_t* offset);
// Copies out in row-major order, from any device and layout. The dtype and the size must be the data's.
mpsg_status mpsg_data_read(const mpsg_data* data, mpsg_dtype dtype, void* destination, size_t size);

// Graphs.

enum { MPSG_OPEN = -1 };

// The extent of an axis. If it is MPSG_OPEN, it is known only when the graph runs, and may have a name.
typedef struct mpsg_dim {
  int64_t size;
  const char* name;
} mpsg_dim;

typedef struct mpsg_type {
  mpsg_dtype dtype;
  const mpsg_dim* shape;
  size_t rank;
} mpsg_type;

typedef struct mpsg_tensors {
  mpsg_tensor* const* items;
  size_t count;
} mpsg_tensors;

typedef struct mpsg_named_tensor {
  const char* name;
  mpsg_tensor* tensor;
} mpsg_named_tensor;

// An argument that may be a tensor, a number or absent. Make it with one of the five functions below.
typedef struct mpsg_operand {
  int32_t kind;
  const mpsg_tensor* tensor;
  double real;
  int64_t integer;
} mpsg_operand;
enum { MPSG_OPERAND_NONE, MPSG_OPERAND_TENSOR, MPSG_OPERAND_REAL, MPSG_OPERAND_INT, MPSG_OPERAND_BOOL };

mpsg_operand mpsg_of(const mpsg_tensor* tensor);
mpsg_operand mpsg_real(double number);
mpsg_operand mpsg_int(int64_t number);
mpsg_operand mpsg_bool(bool truth);
mpsg_operand mpsg_none(void);

// A list in place, as its pointer and its count: mpsg_sum(x, MPSG_LIST(int64_t, 0, 2), false, &total).
#define MPSG_LIST(type, ...) (type const[]){__VA_ARGS__}, sizeof((type const[]){__VA_ARGS__}) / sizeof(type)

mpsg_status mpsg_graph_new(mpsg_graph** graph);
// From an `.mpsg` file, whose weights are mapped, or from dump text.
mpsg_status mpsg_graph_load(const char* path, mpsg_graph** graph);
mpsg_status mpsg_graph_parse(const char* text, size_t size, mpsg_graph** graph);
mpsg_status mpsg_graph_save(const mpsg_graph* graph, const char* path);
// Give the text to the C library's `free`.
mpsg_status mpsg_graph_dump(const mpsg_graph* graph, char** text);

// Without a name, the inputs are `input0`, `input1`, ...
mpsg_status mpsg_placeholder(mpsg_graph* graph, const mpsg_dim* shape, size_t rank, mpsg_dtype dtype,
                             const char* name, mpsg_tensor** result);
// Always a copy, since borrowed memory may not outlive the graph.
mpsg_status mpsg_constant(mpsg_graph* graph, const mpsg_data* value, mpsg_tensor** result);
mpsg_status mpsg_tensor_type(const mpsg_tensor* tensor, mpsg_type* type);

mpsg_status mpsg_graph_inputs(mpsg_graph* graph, const mpsg_named_tensor** inputs, size_t* count);
mpsg_status mpsg_graph_outputs(mpsg_graph* graph, const mpsg_named_tensor** outputs, size_t* count);
mpsg_status mpsg_graph_set_outputs(mpsg_graph* graph, const mpsg_named_tensor* outputs, size_t count);
// Inlines `graph` into that of the arguments, one per input, sharing its weights. Gives its outputs.
mpsg_status mpsg_graph_call(const mpsg_graph* graph, mpsg_tensor* const* arguments, size_t count,
                            mpsg_tensors* results);

// Control flow. A callback builds a region, and hands over each of its results with `mpsg_yield`. It may use
// any earlier tensor, and may be called more than once. If it fails, so does the call that it serves.
typedef mpsg_status (*mpsg_callback)(void* context, mpsg_tensors arguments, mpsg_region* region);

mpsg_status mpsg_yield(mpsg_region* region, const mpsg_tensor* value);
// A predicate or count has one element. A carried value keeps its dtype and rank.
mpsg_status mpsg_cond(const mpsg_tensor* predicate, mpsg_callback if_true, mpsg_callback if_false,
                      void* context, mpsg_tensors* results);
mpsg_status mpsg_while_loop(mpsg_callback condition, mpsg_callback body, void* context,
                            mpsg_tensor* const* initial, size_t count, mpsg_tensors* results);
// The body's first argument is the iteration's number.
mpsg_status mpsg_for_loop(const mpsg_tensor* iterations, mpsg_callback body, void* context,
                          mpsg_tensor* const* initial, size_t count, mpsg_tensors* results);

// Compiling and running.

enum { MPSG_AUTOMATIC, MPSG_ALWAYS, MPSG_NEVER };

// Zero is the default of every member.
typedef struct mpsg_compile_options {
  const char* device;
  int32_t threads;       // by default MPSGRAPH_THREADS, else OMP_NUM_THREADS, else the available cores
  mpsg_dtype precision;  // float16 or bfloat16; inputs and outputs keep their dtypes
  int64_t max_specializations;
  bool strict;            // refuse feeds and outputs that would need a copy
  bool int8_activations;  // a product with quantised weights may round its input to 8 bits
  int32_t round_shapes;   // round extents that keep changing: MPSG_AUTOMATIC, MPSG_ALWAYS or MPSG_NEVER
} mpsg_compile_options;

typedef struct mpsg_port {
  const char* name;
  mpsg_type type;
} mpsg_port;

// A feed with no name is for the input at its own position. It has exactly that input's dtype.
typedef struct mpsg_feed {
  const char* name;
  const mpsg_data* data;
} mpsg_feed;

// Takes a snapshot: later edits to the graph do not reach the executable. `options` may be null.
mpsg_status mpsg_compile(const mpsg_graph* graph, const mpsg_compile_options* options,
                         mpsg_executable** executable);
mpsg_status mpsg_executable_inputs(const mpsg_executable* executable, const mpsg_port** inputs,
                                   size_t* count);
mpsg_status mpsg_executable_outputs(const mpsg_executable* executable, const mpsg_port** outputs,
                                    size_t* count);
mpsg_status mpsg_executable_device(const mpsg_executable* executable, const char** device);

// `results` has an entry for each output, in order. One that holds data is written into. One that is null
// receives new data, for the caller to free.
mpsg_status mpsg_executable_run(const mpsg_executable* executable, const mpsg_feed* feeds, size_t feed_count,
                                mpsg_data** results, size_t result_count);
// The same in the background. Runs start in the order of submission; when 64 are waiting, so does this call.
// `out` is empty, or like `results` above. Leave the feeds' and its memory alone until the run has ended.
mpsg_status mpsg_executable_submit(const mpsg_executable* executable, const mpsg_feed* feeds,
                                   size_t feed_count, mpsg_data* const* out, size_t out_count,
                                   mpsg_run** run);
// Gives new data for every output, or the run's error. Freeing a run waits for it too.
mpsg_status mpsg_run_wait(const mpsg_run* run, mpsg_data** results, size_t result_count);

// Writing Core ML.

// The extents that an axis may have. Both bounds count, and they are equal for a fixed axis.
typedef struct mpsg_coreml_size {
  int64_t lower;
  int64_t upper;      // or MPSG_OPEN
  int64_t preferred;  // what Core ML prepares for; 0 is the lowest
} mpsg_coreml_size;

// An input that is listed several times may have any of those shapes, which must be fixed.
typedef struct mpsg_input_shape {
  const char* input;
  const mpsg_coreml_size* shape;
  size_t rank;
} mpsg_input_shape;

// Zero is the default of every member.
typedef struct mpsg_coreml_options {
  const mpsg_input_shape* shapes;
  size_t shape_count;
  mpsg_dtype precision;
} mpsg_coreml_options;

// Writes an `.mlpackage` folder. `options` may be null.
mpsg_status mpsg_coreml_save(const mpsg_graph* graph, const char* path, const mpsg_coreml_options* options);
// The same in memory, as two vectors of uint8 for MLModelAsset.
mpsg_status mpsg_coreml_serialize(const mpsg_graph* graph, const mpsg_coreml_options* options,
                                  mpsg_data** specification, mpsg_data** weights);

// Array functions.

#include "mpsgraph/mpsgraph_c_functions.h"

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif
