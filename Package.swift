// swift-tools-version: 6.0
// The Swift package, which docs/swift.md describes. It compiles the same sources as CMakeLists.txt.
import PackageDescription

#if os(macOS)
  let deviceSources = ["metal", "cuda/absent.cpp"]
  let otherSystemSources = ["metal/absent.cpp"]
#else
  let deviceSources = ["cuda", "metal/absent.cpp"]
  let otherSystemSources = ["cuda/absent.cpp"]
#endif

let frameworks = ["Accelerate", "Foundation", "Metal", "MetalPerformanceShaders", "MetalPerformanceShadersGraph"]

let core = Target.target(
  name: "CMPSGraph",
  path: "csrc",
  // The kernels are compiled through cpu/variants, once for each instruction set.
  exclude: ["bindings", "cpu/kernels"] + otherSystemSources
    + ["cpu", "cuda", "facade", "metal"].map { "\($0)/CMakeLists.txt" },
  sources: [
    "base", "c_api", "coreml", "cpu", "device", "eval", "facade", "ir", "memory", "passes", "runtime", "schedule",
  ] + deviceSources,
  cxxSettings: [
    .headerSearchPath("."),
    .define("NDEBUG", .when(configuration: .release)),
    // Without inlining, the linker could give baseline code a function that was built for a newer processor.
    .define("MG_BASELINE_ONLY", .when(configuration: .debug)),
  ],
  linkerSettings: frameworks.map { .linkedFramework($0, .when(platforms: [.macOS, .iOS])) }
)

let package = Package(
  name: "mpsgraph",
  platforms: [.macOS(.v15), .iOS(.v18)],
  products: [.library(name: "MPSGraphRuntime", targets: ["MPSGraphRuntime"])],
  targets: [
    core,
    .target(name: "MPSGraphRuntime", dependencies: ["CMPSGraph"], path: "swift/Sources/MPSGraphRuntime"),
    .executableTarget(name: "examples", dependencies: ["MPSGraphRuntime"], path: "swift/Sources/examples"),
    .testTarget(
      name: "MPSGraphRuntimeTests", dependencies: ["MPSGraphRuntime"], path: "swift/Tests/MPSGraphRuntimeTests"),
  ],
  cxxLanguageStandard: .gnucxx20
)
