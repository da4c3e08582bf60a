// Package race holds a test that tries to outrun the keeper's handling of paths. It needs no program
// but escrow, so that it also runs in the guests of .ci/kernels.
package race
