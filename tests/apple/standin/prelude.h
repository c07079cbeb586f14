// Included first in every Objective-C++ file of a stand-in build.
#pragma once

#include <objc/objc.h>

// As Apple defines them.
#undef nil
#define nil nullptr
#define NS_RETURNS_INNER_POINTER __attribute__((objc_returns_inner_pointer))

// Leaves out a GNUstep header that the newest clang-tidy cannot parse.
#define _NSBackgroundActivityScheduler_h_GNUSTEP_BASE_INCLUDE

extern "C" bool standin_available(const char* platform);

// Off Apple's platforms `@available(macOS 26.0, *)` is always true. These macros turn it into
// `@(standin_available("macOS 26.0")).boolValue`, which follows the macOS being played, and leave every other
// use of the word alone.
#define STANDIN_FOURTH(a, b, c, d, ...) d
#define STANDIN_CHECK(platform, ...) (standin_available(#platform)).boolValue
#define STANDIN_KEEP(...) available(__VA_ARGS__)
#define available(...) STANDIN_FOURTH(__VA_ARGS__, STANDIN_CHECK, STANDIN_CHECK, STANDIN_KEEP, )(__VA_ARGS__)
