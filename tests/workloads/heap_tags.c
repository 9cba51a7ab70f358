/* An allocator to preload, which puts a tag in the top byte of each pointer as scudo does. aarch64 ignores that byte. */
#include <stddef.h>
#include <stdint.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), __libc_free(void *);

static void *tagged(void *block) { return block ? (void *)((uintptr_t)block | (uintptr_t)0xb4 << (8 * sizeof block - 8)) : NULL; }
static void *plain(void *block) { return (void *)((uintptr_t)block << 8 >> 8); }

void *malloc(size_t size) { return tagged(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return tagged(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return tagged(__libc_realloc(plain(block), size)); }
void free(void *block) { __libc_free(plain(block)); }
