// A tile is hundreds of short runs in its file: too many calls to make from Python.
#define _GNU_SOURCE
#include "stream/api.h"
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

// In one call. macOS refuses a longer transfer, and Linux may ignore the rest of a longer hint.
enum { MOST_BYTES = 1 << 30, MOST_EXPECTED = 1 << 17 };

int dr_file_transfer(int descriptor, bool writes, char *data, int64_t bytes, const int64_t *offsets,
                     int64_t count) {
  for (int64_t run = 0; run < count; run++) {
    for (int64_t done = 0; done < bytes;) {
      size_t size = (size_t)(bytes - done < MOST_BYTES ? bytes - done : MOST_BYTES);
      char *at = data + run * bytes + done;
      ssize_t moved = writes ? pwrite(descriptor, at, size, offsets[run] + done)
                             : pread(descriptor, at, size, offsets[run] + done);
      if (moved == 0)
        return -1;
      if (moved < 0 && errno != EINTR)
        return errno;
      done += moved > 0 ? moved : 0;
    }
  }
  return 0;
}

void dr_file_expect(int descriptor, int64_t bytes, const int64_t *offsets, int64_t count) {
  for (int64_t run = 0; run < count; run++) {
    for (int64_t done = 0; done < bytes; done += MOST_EXPECTED) {
      int size = (int)(bytes - done < MOST_EXPECTED ? bytes - done : MOST_EXPECTED);
#ifdef __APPLE__
      fcntl(descriptor, F_RDADVISE, &(struct radvisory){offsets[run] + done, size});
#else
      posix_fadvise(descriptor, offsets[run] + done, size, POSIX_FADV_WILLNEED);
#endif
    }
  }
}

void dr_file_reserve(int descriptor, int64_t offset, int64_t bytes) {
#ifdef __linux__
  // Not posix_fallocate, which writes to every block where the file system has no such call.
  fallocate(descriptor, FALLOC_FL_KEEP_SIZE, offset, bytes);
#else
  (void)descriptor, (void)offset, (void)bytes;
#endif
}
