/* Counts the whole process's allocations, by standing in front of glibc's allocator. */
#ifndef COUNT_ALLOCATIONS_H
#define COUNT_ALLOCATIONS_H

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

static atomic_long allocations;

static long allocation_count(void) { return allocations; }

static void* counted(void* allocated) {
  ++allocations;
  return allocated;
}

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* old, size_t bytes) { return counted(__libc_realloc(old, bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return counted(__libc_memalign(alignment, bytes));
}
int posix_memalign(void** allocated, size_t alignment, size_t bytes) {
  *allocated = aligned_alloc(alignment, bytes);
  return *allocated != NULL ? 0 : ENOMEM;
}

#endif
