// Checks the C API on one device. Usage: c_api_checks DEVICE
#include <mpsgraph/mpsgraph_c.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static mpsg_compile_options options;
static int failures;

static void report(bool passed, int line) {
  if (!passed) fprintf(stderr, "c_api_checks.c:%d failed; the last error is: %s\n", line, mpsg_last_error());
  failures += !passed;
}

#define CHECK(...) report((__VA_ARGS__), __LINE__)
#define OK(...) CHECK((__VA_ARGS__) == MPSG_OK)
#define FAILS(status, text, ...) CHECK((__VA_ARGS__) == (status) && strstr(mpsg_last_error(), text))
#define FLOATS(...) MPSG_LIST(float, __VA_ARGS__)
#define INTS(...) MPSG_LIST(int64_t, __VA_ARGS__)

static mpsg_data* vector(const float* elements, size_t count) {
  mpsg_data* data = NULL;
  void* bytes = NULL;
  size_t size = 0;
  OK(mpsg_data_empty(INTS((int64_t)count), MPSG_FLOAT32, "cpu", &data));
  OK(mpsg_data_mutable_bytes(data, &bytes, &size));
  memcpy(bytes, elements, size);
  return data;
}

// Frees the data.
static bool holds(mpsg_data* data, const float* expected, size_t count) {
  float actual[16];
  const bool is_equal = mpsg_data_read(data, MPSG_FLOAT32, actual, count * sizeof(float)) == MPSG_OK &&
                        memcmp(actual, expected, count * sizeof(float)) == 0;
  return mpsg_free(data) == MPSG_OK && is_equal;
}

static mpsg_tensor* input_of_new(mpsg_graph** graph) {
  mpsg_tensor* x = NULL;
  OK(mpsg_graph_new(graph));
  OK(mpsg_placeholder(*graph, MPSG_LIST(mpsg_dim, {MPSG_OPEN, "n"}), MPSG_FLOAT32, "x", &x));
  return x;
}

static mpsg_executable* compiled(mpsg_graph* graph, mpsg_tensor* y) {
  mpsg_executable* executable = NULL;
  OK(mpsg_graph_set_outputs(graph, MPSG_LIST(mpsg_named_tensor, {"y", y})));
  OK(mpsg_compile(graph, &options, &executable));
  return executable;
}

// The value of y where x is 1, 2, 3, 4.
static mpsg_data* value_of(mpsg_graph* graph, mpsg_tensor* y) {
  mpsg_executable* executable = compiled(graph, y);
  mpsg_data* x = vector(FLOATS(1, 2, 3, 4));
  mpsg_data* result = NULL;
  OK(mpsg_executable_run(executable, MPSG_LIST(mpsg_feed, {NULL, x}), &result, 1));
  OK(mpsg_free(x));
  OK(mpsg_free(executable));
  return result;
}

static mpsg_executable* doubler(void) {
  mpsg_graph* graph = NULL;
  mpsg_tensor* y = NULL;
  OK(mpsg_multiply(mpsg_of(input_of_new(&graph)), mpsg_int(2), &y));
  mpsg_executable* executable = compiled(graph, y);
  OK(mpsg_free(graph));
  return executable;
}

static void count_release(void* count) { ++*(int*)count; }

static void check_borrowed_memory(void) {
  float elements[] = {0, 1, 2, 3, 4, 5, 6};
  int releases = 0;
  mpsg_memory memory = {elements, sizeof elements, sizeof(float), false, count_release, &releases};
  mpsg_layout layout = {MPSG_FLOAT32, INTS(2, 4), NULL};
  mpsg_data* data = NULL;
  mpsg_data* view = NULL;
  CHECK(mpsg_data_wrap(&memory, &layout, &data) != MPSG_OK && !data && releases == 0);

  layout.shape = (const int64_t[]){2, 3};
  OK(mpsg_data_wrap(&memory, &layout, &data));
  const void* bytes = NULL;
  void* mutable_bytes = NULL;
  size_t size = 0;
  OK(mpsg_data_bytes(data, &bytes, &size));
  CHECK(bytes == elements + 1 && size == 24);
  FAILS(MPSG_USAGE_ERROR, "read-only", mpsg_data_mutable_bytes(data, &mutable_bytes, &size));
  FAILS(MPSG_DTYPE_ERROR, "not int32", mpsg_data_read(data, MPSG_INT32, elements, 24));
  FAILS(MPSG_SHAPE_ERROR, "24 bytes", mpsg_data_read(data, MPSG_FLOAT32, elements, 20));

  OK(mpsg_data_slice(data, 1, 2, 2, -2, &view));
  CHECK(holds(view, FLOATS(3, 1, 6, 4)));
  OK(mpsg_data_transpose(data, INTS(1, 0), &view));
  OK(mpsg_data_layout(view, &layout));
  CHECK(layout.dtype == MPSG_FLOAT32 && layout.rank == 2 && layout.shape[0] == 3 && layout.strides[1] == 12);
  OK(mpsg_free(data));
  CHECK(releases == 0 && holds(view, FLOATS(1, 4, 2, 5, 3, 6)) && releases == 1);
}

static void check_metal_buffers(void) {
  mpsg_data* whole = NULL;
  void* buffer = NULL;
  size_t offset = 0;
  OK(mpsg_data_zeros(INTS(4), MPSG_FLOAT32, options.device, &whole));
  if (strcmp(options.device, "metal") != 0) {
    FAILS(MPSG_USAGE_ERROR, "no MTLBuffer", mpsg_data_metal_buffer(whole, &buffer, &offset));
    OK(mpsg_free(whole));
    return;
  }
  mpsg_data* half = NULL;
  const mpsg_layout layout = {MPSG_FLOAT32, INTS(2), NULL};
  OK(mpsg_data_metal_buffer(whole, &buffer, &offset));
  CHECK(mpsg_data_wrap_metal(buffer, (size_t)1 << 40, &layout, &half) != MPSG_OK);
  OK(mpsg_data_wrap_metal(buffer, offset + 8, &layout, &half));

  mpsg_executable* executable = doubler();
  mpsg_data* x = vector(FLOATS(5, 6));
  OK(mpsg_executable_run(executable, MPSG_LIST(mpsg_feed, {"x", x}), &half, 1));
  CHECK(holds(half, FLOATS(10, 12)) && holds(whole, FLOATS(0, 0, 10, 12)));
  OK(mpsg_free(x));
  OK(mpsg_free(executable));
}

static void check_handles(void) {
  mpsg_graph* graph = NULL;
  mpsg_graph* other = NULL;
  mpsg_tensor* x = input_of_new(&graph);
  mpsg_tensor* y = NULL;
  FAILS(MPSG_USAGE_ERROR, "mpsg_exp: `x` is null", mpsg_exp(NULL, &y));
  FAILS(MPSG_USAGE_ERROR, "is not an mpsg_tensor", mpsg_exp((mpsg_tensor*)graph, &y));
  FAILS(MPSG_USAGE_ERROR, "never was", mpsg_exp((mpsg_tensor*)&options, &y));
  FAILS(MPSG_USAGE_ERROR, "different graphs", mpsg_add(mpsg_of(x), mpsg_of(input_of_new(&other)), &y));
  FAILS(MPSG_USAGE_ERROR, "freed with its graph", mpsg_free(x));
  FAILS(MPSG_DTYPE_ERROR, "not a dtype", mpsg_astype(x, 99, &y));
  OK(mpsg_free(graph));
  FAILS(MPSG_USAGE_ERROR, "has been freed", mpsg_exp(x, &y));
  FAILS(MPSG_USAGE_ERROR, "has been freed", mpsg_free(graph));
  CHECK(y == NULL);
  OK(mpsg_free(other));
  OK(mpsg_free(NULL));
}

// One function for each kind of argument.
static void check_functions(void) {
  mpsg_graph* graph = NULL;
  mpsg_tensor* x = input_of_new(&graph);
  mpsg_tensor* y = NULL;
  mpsg_tensor* length = NULL;
  mpsg_tensors top = {NULL, 0};
  OK(mpsg_clip(x, mpsg_none(), mpsg_real(2.5), &y));
  CHECK(holds(value_of(graph, y), FLOATS(1, 2, 2.5F, 2.5F)));
  OK(mpsg_concat(MPSG_LIST(mpsg_tensor*, x, y), 0, &y));
  OK(mpsg_extent(x, 0, &length));
  OK(mpsg_reshape(y, MPSG_LIST(mpsg_operand, mpsg_int(-1), mpsg_of(length)), &y));
  OK(mpsg_sum(y, INTS(0), false, &y));
  CHECK(holds(value_of(graph, y), FLOATS(2, 4, 5.5F, 6.5F)));
  OK(mpsg_top_k(x, mpsg_int(2), -1, true, &top));
  CHECK(top.count == 2 && holds(value_of(graph, top.items[0]), FLOATS(4, 3)));
  OK(mpsg_einsum("i,i", MPSG_LIST(mpsg_tensor*, x, x), &y));
  CHECK(holds(value_of(graph, y), FLOATS(30)));
  OK(mpsg_cumulative_sum(x, mpsg_int(0), &y));
  CHECK(holds(value_of(graph, y), FLOATS(1, 3, 6, 10)));

  mpsg_tensor* filter = NULL;
  OK(mpsg_full(graph, MPSG_LIST(mpsg_operand, mpsg_int(1), mpsg_int(1), mpsg_int(2)), mpsg_bool(true),
               MPSG_FLOAT32, &filter));
  OK(mpsg_expand_dims(x, INTS(0, 1), &x));
  OK(mpsg_nn_conv(x, filter, NULL, INTS(2), INTS(1), INTS(3), 1, &y));
  CHECK(holds(value_of(graph, y), FLOATS(3, 2)));
  OK(mpsg_nn_max_pool(x, INTS(3), NULL, 0, NULL, 0, NULL, 0, true, &y));
  CHECK(holds(value_of(graph, y), FLOATS(3, 4)));
  OK(mpsg_free(graph));
}

static mpsg_status twice_as_long(void* unused, mpsg_tensors arguments, mpsg_region* region) {
  (void)unused;
  mpsg_tensor* last = arguments.items[arguments.count - 1];
  const mpsg_status status = mpsg_concat(MPSG_LIST(mpsg_tensor*, last, last), 0, &last);
  return status != MPSG_OK ? status : mpsg_yield(region, last);
}

static mpsg_status is_short(void* unused, mpsg_tensors arguments, mpsg_region* region) {
  (void)unused;
  mpsg_tensor* length = NULL;
  OK(mpsg_extent(arguments.items[0], 0, &length));
  OK(mpsg_less(mpsg_of(length), mpsg_int(6), &length));
  return mpsg_yield(region, length);
}

static mpsg_status as_it_is(void* x, mpsg_tensors arguments, mpsg_region* region) {
  CHECK(arguments.count == 0);
  return mpsg_yield(region, x);
}

static mpsg_status negated(void* x, mpsg_tensors arguments, mpsg_region* region) {
  mpsg_tensor* y = NULL;
  const mpsg_status status = mpsg_negative(x, &y);
  return status != MPSG_OK ? status : as_it_is(y, arguments, region);
}

static void check_control_flow(void) {
  mpsg_graph* graph = NULL;
  mpsg_tensor* x = input_of_new(&graph);
  mpsg_tensor* scalar = NULL;
  mpsg_tensors results = {NULL, 0};
  OK(mpsg_while_loop(is_short, twice_as_long, NULL, &x, 1, &results));
  CHECK(holds(value_of(graph, results.items[0]), FLOATS(1, 2, 3, 4, 1, 2, 3, 4)));
  OK(mpsg_full(graph, NULL, 0, mpsg_int(1), MPSG_INT32, &scalar));
  OK(mpsg_for_loop(scalar, twice_as_long, NULL, &x, 1, &results));
  CHECK(holds(value_of(graph, results.items[0]), FLOATS(1, 2, 3, 4, 1, 2, 3, 4)));
  OK(mpsg_any(x, NULL, 0, false, &scalar));
  FAILS(MPSG_USAGE_ERROR, "after mpsg_negative: `x` is null",
        mpsg_cond(scalar, negated, as_it_is, NULL, &results));
  OK(mpsg_cond(scalar, negated, as_it_is, x, &results));
  CHECK(holds(value_of(graph, results.items[0]), FLOATS(-1, -2, -3, -4)));
  OK(mpsg_free(graph));
}

static void check_text_and_calls(void) {
  mpsg_graph* graph = NULL;
  mpsg_graph* parsed = NULL;
  mpsg_tensor* x = input_of_new(&graph);
  mpsg_tensor* y = NULL;
  char* text = NULL;
  mpsg_data* steps = vector(FLOATS(10, 20, 30, 40));
  OK(mpsg_constant(graph, steps, &y));
  OK(mpsg_free(steps));
  OK(mpsg_add(mpsg_of(x), mpsg_of(y), &y));
  OK(mpsg_graph_set_outputs(graph, MPSG_LIST(mpsg_named_tensor, {"sum", y})));
  OK(mpsg_graph_dump(graph, &text));
  FAILS(MPSG_FORMAT_ERROR, "line", mpsg_graph_parse(text, strlen(text) / 2, &parsed));
  OK(mpsg_graph_parse(text, strlen(text), &parsed));
  free(text);

  const mpsg_named_tensor* named = NULL;
  size_t count = 0;
  mpsg_type type;
  OK(mpsg_graph_outputs(parsed, &named, &count));
  CHECK(count == 1 && strcmp(named[0].name, "sum") == 0);
  OK(mpsg_graph_inputs(parsed, &named, &count));
  OK(mpsg_tensor_type(named[0].tensor, &type));
  CHECK(type.dtype == MPSG_FLOAT32 && type.shape[0].size == MPSG_OPEN &&
        strcmp(type.shape[0].name, "n") == 0);

  mpsg_tensors results = {NULL, 0};
  OK(mpsg_graph_call(parsed, &y, 1, &results));
  OK(mpsg_free(parsed));
  CHECK(holds(value_of(graph, results.items[0]), FLOATS(21, 42, 63, 84)));
  OK(mpsg_free(graph));
}

static void check_feeds(void) {
  mpsg_executable* executable = doubler();
  mpsg_data* x = vector(FLOATS(1, 2));
  mpsg_data* result = NULL;
  const mpsg_port* ports = NULL;
  size_t count = 0;
  OK(mpsg_executable_outputs(executable, &ports, &count));
  CHECK(count == 1 && strcmp(ports[0].name, "y") == 0 && ports[0].type.rank == 1);
  FAILS(MPSG_USAGE_ERROR, "inputs are 'x'",
        mpsg_executable_run(executable, MPSG_LIST(mpsg_feed, {"z", x}), &result, 1));
  FAILS(MPSG_USAGE_ERROR, "twice",
        mpsg_executable_run(executable, MPSG_LIST(mpsg_feed, {NULL, x}, {"x", x}), &result, 1));
  FAILS(MPSG_USAGE_ERROR, "missing", mpsg_executable_run(executable, NULL, 0, &result, 1));
  FAILS(MPSG_USAGE_ERROR, "0 results",
        mpsg_executable_run(executable, MPSG_LIST(mpsg_feed, {NULL, x}), NULL, 0));
  OK(mpsg_free(x));
  OK(mpsg_free(executable));
}

// More runs than the queue holds, each of which doubles the result of the one before it in place.
static void* submit_many(void* executable) {
  enum { kRuns = 100 };
  mpsg_run* runs[kRuns] = {NULL};
  mpsg_data* x = vector(FLOATS(0x1p-100F, 0x3p-100F));
  mpsg_data* result = NULL;
  for (int i = 0; i < kRuns; ++i) {
    if (mpsg_executable_submit(executable, MPSG_LIST(mpsg_feed, {"x", x}), &x, 1, &runs[i]) != MPSG_OK)
      return NULL;
  }
  mpsg_run_wait(runs[kRuns - 1], &result, 1);
  for (int i = 0; i < kRuns; ++i) mpsg_free(runs[i]);
  return mpsg_free(x) == MPSG_OK && holds(result, FLOATS(1, 3)) ? executable : NULL;
}

static void check_submitting(void) {
  mpsg_executable* executable = doubler();
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], NULL, submit_many, executable);
  for (int i = 0; i < 4; ++i) {
    void* outcome = NULL;
    pthread_join(threads[i], &outcome);
    CHECK(outcome == executable);
  }

  mpsg_data* integers = NULL;
  mpsg_data* result = NULL;
  mpsg_run* run = NULL;
  OK(mpsg_data_zeros(INTS(2), MPSG_INT32, NULL, &integers));
  OK(mpsg_executable_submit(executable, MPSG_LIST(mpsg_feed, {"x", integers}), NULL, 0, &run));
  OK(mpsg_free(integers));
  OK(mpsg_free(executable));
  for (int i = 0; i < 2; ++i) FAILS(MPSG_DTYPE_ERROR, "int32", mpsg_run_wait(run, &result, 1));
  OK(mpsg_free(run));
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  options.device = argv[1];
  const char* name = NULL;
  OK(mpsg_dtype_name(MPSG_BFLOAT16, &name));
  CHECK(strcmp(name, "bfloat16") == 0);

  check_borrowed_memory();
  check_metal_buffers();
  check_handles();
  check_functions();
  check_control_flow();
  check_text_and_calls();
  check_feeds();
  check_submitting();

  mpsg_statistics statistics;
  OK(mpsg_stats(&statistics));
  CHECK(statistics.handles == 0);
  return failures > 0;
}
