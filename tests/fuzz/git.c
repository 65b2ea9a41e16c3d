/* Any bytes, as a git config and as an index. A config that is written out reads back the same. */
#include "base/fd.h"
#include "fuzz/target.h"
#include "project/git_index.h"
#include "project/git_settings.h"

static void check_config(struct span input)
{
	AUTO_GIT_CONFIG struct git_config first = { 0 }, second = { 0 }, third = { 0 };
	AUTO_BUF struct buf written = { 0 }, public = { 0 };

	git_config_parse(input, &first);
	for (size_t i = 0; i < first.count; i++)
		git_setting_add(&written, &first.items[i], i ? &first.items[i - 1] : NULL);
	REQUIRE(git_config_parse(buf_span(&written), &second) && second.count == first.count);
	for (size_t i = 0; i < first.count; i++)
		REQUIRE(git_config_has(&(struct git_config){ &second.items[i], 1 },
		                       &first.items[i]));
	git_settings_add_public(&public, &first);
	REQUIRE(git_config_parse(buf_span(&public), &third) && third.count <= first.count);
}

static void check_index(struct span input)
{
	AUTO_GIT_INDEX struct git_index index;
	struct git_entry entry;
	size_t count = 0;

	if (git_index_init(&index, memory_file_new(input), 20) < 0)
		return;
	while (git_index_next(&index, &entry) > 0)
		REQUIRE(strlen(entry.path) < 4096 && ++count <= input.len / 62);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, MIN(size, 16 * KIB) };

	check_config(input);
	check_index(input);
	return 0;
}
