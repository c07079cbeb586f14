// Attention whose heads have a width that the device's kernel lacks gets zeros as further features. They
// change no score, and copying the operands costs far less than storing the scores.
#pragma once

#include "passes/pipeline.h"

namespace mg {

// For a static graph. It changes only attention that has no kernel before, and has one after.
Graph pad_attention_features(Graph graph, const HasFused& has_fused);

}  // namespace mg
