# A small game with two faults: one in a generator, and one in the shader compiler that its cooker
# calls as a library. From this folder: shaderaudit rebuild -- make

CLANG ?= $(firstword $(shell command -v clang) $(wildcard /usr/bin/clang-[0-9]*) clang)

all: viewer shaders.pak

slots.h: gen.py
	python3 gen.py > $@

main.o: main.c slots.h
	$(CLANG) -O2 -c main.c -o $@

viewer: main.o
	$(CLANG) main.o -o $@

shaders.pak: cook.py tonemap.hlsl texture_array.hlsl
	python3 cook.py $@ tonemap.hlsl texture_array.hlsl

clean:
	rm -f slots.h main.o viewer shaders.pak
