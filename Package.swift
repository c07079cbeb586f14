// swift-tools-version: 6.0
// The Swift package, which docs/swift.md describes. It compiles the same sources as CMakeLists.txt.
import Foundation
import PackageDescription

// Each system has one of the two GPU devices. A stub, `absent.cpp`, takes the other's place.
#if os(macOS)
  let (gpu, otherGPU) = ("metal", "cuda")
#else
  let (gpu, otherGPU) = ("cuda", "metal")
#endif

func isLeftOut(_ path: String) -> Bool {
  if path == "\(gpu)/absent.cpp" { return true }
  if path.hasPrefix("\(otherGPU)/") { return path != "\(otherGPU)/absent.cpp" }
  // These are only ever included, or belong to CMake.
  return [".def", ".cuh", ".msl", ".txt"].contains(where: path.hasSuffix)
}

let files = try FileManager.default.subpathsOfDirectory(atPath: "\(Context.packageDirectory)/csrc")

let frameworks = ["Accelerate", "Foundation", "Metal", "MetalPerformanceShaders", "MetalPerformanceShadersGraph"]

let core = Target.target(
  name: "CMPSGraph",
  path: "csrc",
  // The kernels are compiled through cpu/variants, once for each instruction set.
  exclude: ["bindings", "cpu/kernels"] + files.filter(isLeftOut),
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
