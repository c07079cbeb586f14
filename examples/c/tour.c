// Builds a graph and runs it. Given a BERT-like model, also runs that and writes it for Core ML:
//
//   mpsgraph convert hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx minilm.mpsg
//   tour minilm.mpsg minilm.mlpackage
#include <mpsgraph/mpsgraph_c.h>
#include <stdio.h>
#include <stdlib.h>

static void check(mpsg_status status) {
  if (status == MPSG_OK) return;
  fprintf(stderr, "error: %s\n", mpsg_last_error());
  exit(1);
}

// A read-only view of the caller's array, with no copy.
static mpsg_data* matrix(const void* elements, size_t size, mpsg_dtype dtype, int64_t rows, int64_t columns) {
  const mpsg_memory memory = {.address = elements, .size = size};
  const mpsg_layout layout = {.dtype = dtype, .shape = (int64_t[]){rows, columns}, .rank = 2};
  mpsg_data* data = NULL;
  check(mpsg_data_wrap(&memory, &layout, &data));
  return data;
}

// Runs a graph that has one output, and prints its first six elements.
static void run_and_print(const mpsg_graph* graph, const mpsg_feed* feeds, size_t feed_count) {
  mpsg_executable* executable = NULL;
  mpsg_data* result = NULL;
  mpsg_data* on_host = NULL;
  const char* device = NULL;
  const void* bytes = NULL;
  size_t size = 0;
  check(mpsg_compile(graph, NULL, &executable));
  check(mpsg_executable_run(executable, feeds, feed_count, &result, 1));
  check(mpsg_executable_device(executable, &device));
  check(mpsg_data_to(result, "cpu", &on_host));
  check(mpsg_data_bytes(on_host, &bytes, &size));

  printf("%s:", device);
  for (size_t i = 0; i < 6 && i < size / sizeof(float); ++i) printf(" %f", ((const float*)bytes)[i]);
  printf("\n");
  mpsg_free(on_host);
  mpsg_free(result);
  mpsg_free(executable);
}

static void build_a_graph(void) {
  mpsg_graph* graph = NULL;
  mpsg_tensor* x = NULL;
  mpsg_tensor* y = NULL;
  check(mpsg_graph_new(&graph));
  check(mpsg_placeholder(graph, MPSG_LIST(mpsg_dim, {MPSG_OPEN, "batch"}, {3, NULL}), MPSG_FLOAT32, "x", &x));
  check(mpsg_multiply(mpsg_of(x), mpsg_real(2), &y));
  check(mpsg_nn_softmax(y, -1, &y));
  check(mpsg_graph_set_outputs(graph, MPSG_LIST(mpsg_named_tensor, {"y", y})));

  const float rows[] = {1, 2, 3, 0, 0, 1};
  mpsg_data* feed = matrix(rows, sizeof rows, MPSG_FLOAT32, 2, 3);
  run_and_print(graph, MPSG_LIST(mpsg_feed, {"x", feed}));
  mpsg_free(feed);
  mpsg_free(graph);
}

static void use_a_model(const char* path, const char* package) {
  mpsg_graph* graph = NULL;
  check(mpsg_graph_load(path, &graph));

  const int64_t hello_world[] = {101, 7592, 2088, 102};
  const int64_t ones[] = {1, 1, 1, 1};
  const int64_t zeros[] = {0, 0, 0, 0};
  const mpsg_feed feeds[] = {{"input_ids", matrix(hello_world, sizeof hello_world, MPSG_INT64, 1, 4)},
                             {"attention_mask", matrix(ones, sizeof ones, MPSG_INT64, 1, 4)},
                             {"token_type_ids", matrix(zeros, sizeof zeros, MPSG_INT64, 1, 4)}};
  run_and_print(graph, feeds, 3);
  for (int i = 0; i < 3; ++i) mpsg_free(feeds[i].data);

  check(mpsg_coreml_save(graph, package, NULL));
  mpsg_free(graph);
}

int main(int argc, char** argv) {
  if (argc != 1 && argc != 3) {
    fprintf(stderr, "usage: tour [MODEL.mpsg OUTPUT.mlpackage]\n");
    return 2;
  }
  build_a_graph();
  if (argc == 3) use_a_model(argv[1], argv[2]);
  return 0;
}
