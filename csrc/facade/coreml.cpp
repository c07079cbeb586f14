#include "mpsgraph/coreml.h"

#include "coreml/package.h"
#include "coreml/writer.h"
#include "facade/builder.h"

namespace mpsgraph::coreml {
namespace {

static_assert(kWeightsFileName == mg::coreml::kWeightsFileName);
static_assert(Size::kUnbounded == mg::coreml::kUnbounded);

mg::coreml::EncodedModel encode(const Graph& graph, const Options& options) {
  mg::coreml::GivenShapes given;
  for (const auto& [name, shapes] : options.shapes) {
    auto& list = given[name];
    for (const Shape& shape : shapes) {
      list.emplace_back();
      for (const Size& size : shape) list.back().push_back({size.lower, size.upper, size.preferred});
    }
  }
  return mg::coreml::write_model(*detail::Access::graph(graph), given,
                                 detail::Builder::lower(options.precision));
}

}  // namespace

Program serialize(const Graph& graph, const Options& options) {
  return detail::guarded([&] {
    mg::coreml::EncodedModel model = encode(graph, options);
    Program program{std::move(model.specification), {}};
    program.weights.reserve(model.weights.size());
    model.weights.write([&](std::string_view bytes) { program.weights += bytes; });
    return program;
  });
}

void save(const Graph& graph, const std::string& path, const Options& options) {
  detail::guarded([&] { mg::coreml::save_package(encode(graph, options), path); });
}

}  // namespace mpsgraph::coreml
