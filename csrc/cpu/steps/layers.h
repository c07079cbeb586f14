// The steps for sampling, spectra, determinants, sequences and boxes. Only the determinant has one for
// float64.
#pragma once

#include "cpu/steps/steps.h"

namespace mg::cpu {

// For a small planar image of float32. Otherwise it gives false, and plans nothing.
bool plan_plane_pool(Planner& planner, const Node& node);
void plan_weighted_gather(Planner& planner, const Node& node);
// False if the length has a large prime factor.
bool has_fourier_step(const Graph& graph, const Node& node);
void plan_fourier(Planner& planner, const Node& node);
void plan_determinant(Planner& planner, const Node& node);
void plan_recurrent(Planner& planner, const Node& node);
void plan_non_max_suppression(Planner& planner, const Node& node);

}  // namespace mg::cpu
