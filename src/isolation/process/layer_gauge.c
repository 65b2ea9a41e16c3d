/*
 * Walking the layer at every look would slow a build. The layer cannot have grown by more than its
 * file system has lost, so it is walked only when that could put it over the limit. Someone else
 * may be freeing as much meanwhile, so it is also walked now and then.
 */
#include "isolation/process/layer_gauge.h"

#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/tree.h"

#define WALK_EVERY_MS 5000
/* How many times as long as a walk took we wait, unless there is a reason. */
#define REST 200

struct weighing {
	int fd;
	uint64_t bytes;
};

static int weigh(void *context, struct error *err)
{
	struct weighing *weighing = context;

	weighing->bytes = tree_measure(weighing->fd, ".");
	return 0;
}

/* If that fails, the last estimate stands. */
static uint64_t measure_inside(const struct layer_gauge *gauge, const char *layer)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, layer, O_PATH | O_DIRECTORY, 0);
	struct weighing *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
	                               MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct error ignored;

	if (shared == MAP_FAILED)
		return gauge->bytes;
	*shared = (struct weighing){ fd, gauge->bytes };
	if (fd >= 0)
		template_store_run_inside(gauge->store, weigh, shared, &ignored);

	uint64_t bytes = shared->bytes;
	munmap(shared, sizeof(*shared));
	return bytes;
}

bool layer_gauge_is_full(struct layer_gauge *gauge, const char *layer, uint64_t limit)
{
	uint64_t now_ms = clock_monotonic_ms();
	struct statfs fs;

	if (limit == UNLIMITED)
		return false;
	bool is_blind = statfs(layer, &fs) < 0;
	uint64_t free_bytes = is_blind ? gauge->free_bytes : fs.f_bfree * (uint64_t)fs.f_bsize;
	gauge->bytes += gauge->free_bytes - MIN(free_bytes, gauge->free_bytes);
	gauge->free_bytes = free_bytes;
	if (is_blind || gauge->bytes > limit || now_ms >= gauge->next_walk_ms) {
		gauge->bytes =
			gauge->store ? measure_inside(gauge, layer) : tree_measure(AT_FDCWD, layer);
		gauge->next_walk_ms =
			now_ms + MAX((clock_monotonic_ms() - now_ms) * REST, WALK_EVERY_MS);
	}
	return gauge->bytes > limit;
}
