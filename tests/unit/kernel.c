#include "base/alloc.h"
#include "kernel/formats.h"
#include "unit/support.h"

static void test_a_module_is_named_by_its_file(void **state)
{
	static const struct {
		const char *path, *name;
	} rows[] = {
		{ "fuse.ko", "fuse" },
		{ "kernel/fs/fuse/fuse.ko.xz", "fuse" },
		{ "arch/crc32c-intel.ko.zst", "crc32c_intel" },
		{ "a.ko/b.ko.gz", "b" },
		{ "fuse.ko/", NULL },
		{ "fuse.ko.orig", NULL },
		{ "fs/.ko", NULL },
		{ "", NULL },
	};

	ARRAY_EACH(row, rows) {
		AUTO_FREE char *name = module_name_of(span_of(row->path));

		expect(row->name ? span_is(span_of(name), row->name) : !name, row->path);
	}
}

static void test_the_release_is_read_from_the_banner(void **state)
{
	static const struct {
		const char *file, *release;
	} rows[] = {
		{ "Linux version 6.1.0-59-cloud-amd64 (debian)", "6.1.0-59-cloud-amd64" },
		{ "Linux version %s (%s) Linux version 6.12.1+deb12 (x)", "6.12.1+deb12" },
		{ "Linux version 6.1\ndigest x", NULL },
		{ "Linux version 6.1", NULL },
		{ "Linux version  6.1 ", NULL },
	};

	ARRAY_EACH(row, rows) {
		struct span release;
		bool found = kernel_find_release(span_of(row->file), &release);

		expect(row->release ? found && span_is(release, row->release) : !found, row->file);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_module_is_named_by_its_file),
		cmocka_unit_test(test_the_release_is_read_from_the_banner),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
