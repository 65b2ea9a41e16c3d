/* Stands in for libFuzzer: runs a target over a folder of seeds, and over mutations of each. */
#include <fcntl.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "fuzz/mutator.h"
#include "fuzz/target.h"

#define ROUNDS_PER_SEED 4000
#define SEED_MAX (16 * KIB)

/* A copy of just the right size, so that a read past its end is noticed. */
static void run(struct span input)
{
	AUTO_FREE uint8_t *copy = xalloc(input.len);

	memcpy(copy, input.data, input.len);
	LLVMFuzzerTestOneInput(copy, input.len);
}

static void replay(struct span seed)
{
	uint64_t state = seed.len;

	for (size_t len = 0; len <= seed.len; len++)
		run(span_head(seed, len));
	for (int round = 0; round < ROUNDS_PER_SEED; round++) {
		AUTO_BUF struct buf input = { 0 };

		mutate(&state, seed, &input);
		run(buf_span(&input));
	}
}

int main(int argc, char **argv)
{
	AUTO_DIR DIR *folder = argc == 2 ? dir_open(AT_FDCWD, argv[1]) : NULL;
	size_t seeds = 0;

	for (struct dirent *entry; folder && (entry = dir_next(folder)); seeds++) {
		AUTO_BUF struct buf seed = { 0 };

		fprintf(stderr, "seed %s\n", entry->d_name);
		REQUIRE(file_read(dirfd(folder), entry->d_name, &seed, SEED_MAX) == 0);
		replay(buf_span(&seed));
	}
	if (seeds == 0)
		fprintf(stderr, "usage: %s FOLDER_OF_SEEDS\n", argv[0]);
	return seeds == 0;
}
