/* Kernel launches and the math libraries. Nothing is computed.
 *
 * A kernel takes no time, unless its thread has called sim_set_next_kernel_ms. MXNet launches from
 * its own threads, where a job can't call that, so a cublasSgemm takes time by its size.
 */
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

/* tests/jobs/gpu/device.py chooses its matrices for this speed. */
#define MULTIPLY_ADDS_PER_SECOND 1e11

typedef struct {
    unsigned x, y, z;
} Dim3;

/* The first fields of cudaLaunchConfig_t. */
typedef struct {
    Dim3 grid, block;
    size_t shared_bytes;
    Stream *stream;
} Launch;

static __thread double next_kernel_seconds;
static __thread Launch pushed_launch;

void sim_set_next_kernel_ms(double ms) { next_kernel_seconds = ms * 1e-3; }

static Status launch_on(Stream *stream) {
    double seconds = next_kernel_seconds;
    next_kernel_seconds = 0;
    return enqueue(stream, seconds);
}

Status cudaLaunchKernel(void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared_bytes,
                        Stream *stream) {
    return launch_on(stream);
}

Status cudaLaunchKernelExC(const Launch *launch) { return launch_on(launch->stream); }

/* nvcc turns `kernel<<<...>>>()` into a push, a pop and a launch. */

Status __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, Stream *stream) {
    pushed_launch = (Launch){grid, block, shared_bytes, stream};
    return SUCCESS;
}

Status __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *shared_bytes, Stream **stream) {
    *grid = pushed_launch.grid;
    *block = pushed_launch.block;
    *shared_bytes = pushed_launch.shared_bytes;
    *stream = pushed_launch.stream;
    return SUCCESS;
}

Status __cudaLaunchKernel(void *kernel, Dim3 grid, Dim3 block, void **arguments,
                          size_t shared_bytes, Stream *stream) {
    return launch_on(stream);
}

Status cudaFuncGetAttributes(int *attributes) {
    memset(attributes, 0, 56);
    attributes[6] = 1024; /* maxThreadsPerBlock */
    return SUCCESS;
}

Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
    *blocks = 1;
    return SUCCESS;
}

DO_NOTHING(__cudaGetKernel)
DO_NOTHING(cudaFuncSetAttribute)

/* cuBLAS */

typedef struct {
    Stream *stream;
} Blas;

Status cublasCreate_v2(Blas **blas) {
    *blas = calloc(1, sizeof(Blas));
    return SUCCESS;
}

Status cublasDestroy_v2(Blas *blas) {
    free(blas);
    return SUCCESS;
}

Status cublasSetStream_v2(Blas *blas, Stream *stream) {
    blas->stream = stream;
    return SUCCESS;
}

Status cublasSgemm_v2(Blas *blas, int transpose_a, int transpose_b, int m, int n, int k) {
    return enqueue(blas->stream, (double)m * n * k / MULTIPLY_ADDS_PER_SECOND);
}

DO_NOTHING(cublasSetWorkspace_v2)
DO_NOTHING(cublasSetMathMode)
DO_NOTHING(cublasGetPointerMode_v2)
DO_NOTHING(cublasSetPointerMode_v2)

/* cuBLASLt, which torch uses for a linear layer with a bias. Its products take no time. */

Status cublasLtCreate(Blas **blas) { return cublasCreate_v2(blas); }

Status cublasLtMatmulAlgoGetHeuristic(Blas *blas, void *operation, void *a, void *b, void *c,
                                      void *d, void *preference, int wanted, void *algorithms,
                                      int *found) {
    *found = 1;
    return SUCCESS;
}

DO_NOTHING(cublasLtMatmul)
DO_NOTHING(cublasLtDestroy)

/* MXNet makes these handles for each stream, whether or not it uses them. */

DO_NOTHING(cudnnCreate)
DO_NOTHING(cudnnSetStream)
DO_NOTHING(cudnnDestroy)
DO_NOTHING(cusolverDnCreate)
DO_NOTHING(cusolverDnSetStream)
DO_NOTHING(cusolverDnDestroy)
