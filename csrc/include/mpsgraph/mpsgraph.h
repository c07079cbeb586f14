// The C++ API of mpsgraph. It is stable in source only: rebuild against each release.
#pragma once

#include "mpsgraph/coreml.h"
#include "mpsgraph/data.h"
#include "mpsgraph/executable.h"
#include "mpsgraph/graph.h"
#include "mpsgraph/ops.h"
