// A tile is hundreds of short runs in its file: too many calls to make from Python.
#include "stream/api.h"
#include <errno.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 30 }; // in one call, or macOS refuses it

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
