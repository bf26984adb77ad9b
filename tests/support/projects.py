"""Small source trees, as a user would have them on disk."""

from tests.support.tools import EXAMPLES

TONEMAP = (EXAMPLES / "tonemap.hlsl").read_text()
TEXTURE_ARRAY = (EXAMPLES / "texture_array.hlsl").read_text()
BLEND = (EXAMPLES / "blend.c").read_text()
# Prints where in its page a block of the heap lies, which ASLR never changes.
HEAP_OFFSET = """#include <stdio.h>
#include <stdlib.h>
int main(void) {
    for (int size = 100; size < 40000; size += 300) malloc(size);
    printf("%zu", (size_t)malloc(24) % 4096);
}"""


def write(folder, files):
    """Writes {path: text or bytes} below `folder`."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def as_windows_saves(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")
