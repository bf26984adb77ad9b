all: blend.bc stamp.bc

%.bc: %.c
	clang-16 -O2 -c -emit-llvm $< -o $@
