// From a graph to a Core ML program: fix the shapes, optimise, rewrite what Core ML lacks, lower, and encode.
#pragma once

#include "coreml/encoding.h"

namespace mg::coreml {

// Raises one error that lists all that Core ML cannot express.
EncodedModel write_model(const Graph& graph, const GivenShapes& shapes, std::optional<DType> precision);

}  // namespace mg::coreml
