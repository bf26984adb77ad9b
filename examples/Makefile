# A small build for `shaderaudit record` to watch. It leaves out the shaders, because the demo's
# DXC is a library, which make cannot run.

CLANG ?= $(firstword $(shell command -v clang) $(wildcard /usr/bin/clang-[0-9]*) clang)

blend.bc: blend.c
	$(CLANG) -O2 -g -c -emit-llvm blend.c -o blend.bc
