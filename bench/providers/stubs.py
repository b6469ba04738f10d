"""Install ONNX Runtime's GPU wheel over stub libraries that stand for an A100.

    python -m bench.providers.stubs FOLDER [VERSION]

It needs Linux, gcc and readelf. The real provider then lists its kernels, optimizes a graph, places
its nodes and picks their algorithms. It computes nothing.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

NEWEST = "1.32.0"
_LOADED_LATER = ("libcudnn.so.9", "libcufft.so.12")

_HEADER = """
#include <stdlib.h>
#include <string.h>
struct properties {  /* The start of CUDA 13's cudaDeviceProp. */
    char name[288]; size_t memory, shared; int registers, warp; size_t pitch;
    int threads, block[3], grid[3]; size_t constant; int major, minor; size_t align[2]; int units;
};
static const struct properties a100 = {"stub", 40ul << 30, 49152, 65536, 32, 1ul << 31, 1024,
    {1024, 1024, 64}, {2147483647, 65535, 65535}, 65536, 8, 0, {512, 32}, 108};
"""
# The first pattern that matches a function's name gives its definition.
_BODIES = {
    "cudaGetDeviceCount": "int @(int *n) { *n = 1; return 0; }",
    "cudaGetDevice": "int @(int *n) { *n = 0; return 0; }",
    "cudaGetDeviceProperties": "int @(struct properties *p) { *p = a100; return 0; }",
    "cuda(Driver|Runtime)GetVersion": "int @(int *v) { *v = 13000; return 0; }",
    "cudnnGetVersion": "size_t @() { return 91400; }",
    "cudnnDropoutGetStatesSize": "int @(void *handle, size_t *n) { *n = 256; return 0; }",
    "cudnnGetRNNWeightParams": "int @(void *h, void *d, int layer, size_t n, void *all, int id,"
    " void *wd, void **w, void *bd, void **b) { *w = *b = all; return 0; }",
    "cudnnGetTensorNdDescriptor": "int @(void *d, int n, int *type, int *rank, int *sizes,"
    " int *strides) { for (*rank = n; n--;) sizes[n] = strides[n] = 1; return 0; }",
    "cudaMemGetInfo": "int @(size_t *a, size_t *b) { *a = *b = a100.memory; return 0; }",
    "cudaMalloc(Host)?|cudaHostAlloc": "int @(void **p, size_t n) {"
    " return posix_memalign(p, 256, n); }",
    "cudaFree(Host)?": "int @(void *p) { free(p); return 0; }",
    "cudaMemcpy(Async)?": "int @(void *a, void *b, size_t n) { memmove(a, b, n); return 0; }",
    "cud.*Error(Name|String)|cublasGetStatus.*": 'const char *@() { return "stub"; }',
    ".*Create.*": "int @(const void **handle) { *handle = &a100; return 0; }",
    ".*": "long @() { return 0; }",
}


def install(folder: Path, version: str = NEWEST) -> None:
    libraries = folder / "onnxruntime" / "capi"
    if not libraries.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, str(folder), f"onnxruntime-gpu=={version}"], check=True)
    # The list of kernels loads the TensorRT provider too.
    providers = [libraries / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    elf = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", *providers], text=True)
    names = set(re.findall(r" UND (_*cu\w+|nvrtc\w+|\w+_INTERNAL|get(?:Infer|Plugin)\w+)", elf))
    late = re.findall(rb"\0(cu(?:dnn|fft)[A-Z]\w+)(?=\0)", providers[0].read_bytes())
    source = _HEADER
    for name in sorted(names | {name.decode() for name in late}):
        body = next(body for pattern, body in _BODIES.items() if re.fullmatch(pattern, name))
        source += body.replace("@", name) + "\n"
    (stubs := folder / "stubs").mkdir(exist_ok=True)
    compiled = ["gcc", "-xc", "-", "-c", "-fPIC", "-o", str(stubs / "all.o")]
    subprocess.run(compiled, input=source, text=True, check=True)
    # Each library has all functions, under the symbol version that NVIDIA's has: its own name.
    for library in {*re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", elf), *_LOADED_LATER}:
        link = ["-shared", f"-Wl,-soname,{library},--default-symver", "-o", str(stubs / library)]
        subprocess.run(["gcc", str(stubs / "all.o"), *link], check=True)


def environment(folder: Path) -> dict[str, str]:
    """In which `onnxruntime` is the one in this folder."""
    site = folder.absolute()
    paths = {"LD_LIBRARY_PATH": str(site / "stubs"), "PYTHONPATH": str(site)}
    return os.environ | paths | {"ORT_DISABLE_TELEMETRY": "1"}


if __name__ == "__main__":
    install(Path(sys.argv[1]), *sys.argv[2:])
