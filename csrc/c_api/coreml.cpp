// The C API's writer of Core ML programs.
#include "mpsgraph/coreml.h"

#include "c_api/arguments.h"

using namespace mpsgraph;         // NOLINT(google-build-using-namespace)
using namespace mpsgraph::c_api;  // NOLINT(google-build-using-namespace)

namespace {

static_assert(coreml::Size::kUnbounded == MPSG_OPEN);

coreml::Options options_of(const mpsg_coreml_options* given) {
  if (!given) return {};
  coreml::Options options{.precision = optional_dtype_from(given->precision, "options.precision")};
  for (const mpsg_input_shape& entry : list_of(given->shapes, given->shape_count, "options.shapes")) {
    coreml::Shape& shape = options.shapes[text_of(entry.input, "options.shapes.input")].emplace_back();
    for (const auto& [lower, upper, preferred] : list_of(entry.shape, entry.rank, "options.shapes.shape")) {
      shape.push_back(
          coreml::Size::range(lower, upper, preferred == 0 ? std::nullopt : std::optional(preferred)));
    }
  }
  return options;
}

TensorData as_vector(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return TensorData::wrap_bytes(owner->data(), owner->size(), DType::UInt8, {std::ssize(*owner)}, {}, 0,
                                owner);
}

}  // namespace

mpsg_status mpsg_coreml_save(const mpsg_graph* graph, const char* path, const mpsg_coreml_options* options) {
  return attempt(__func__, [&] {
    coreml::save(object_of<GraphObject>(graph, "graph")->value, text_of(path, "path"), options_of(options));
  });
}

mpsg_status mpsg_coreml_serialize(const mpsg_graph* graph, const mpsg_coreml_options* options,
                                  mpsg_data** specification, mpsg_data** weights) {
  return produce(__func__, specification, [&] {
    required(weights, "weights");
    coreml::Program program =
        coreml::serialize(object_of<GraphObject>(graph, "graph")->value, options_of(options));
    *weights = new_handle<DataObject>(as_vector(std::move(program.weights)));
    return new_handle<DataObject>(as_vector(std::move(program.specification)));
  });
}
