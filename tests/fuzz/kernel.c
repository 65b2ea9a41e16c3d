/* Whatever is found in a kernel's or a module's file lies within that file. */
#include "base/alloc.h"
#include "fuzz/target.h"
#include "kernel/formats.h"

static bool is_within(struct span part, struct span whole)
{
	return part.data >= whole.data && part.len <= whole.len &&
	       (size_t)(part.data - whole.data) <= whole.len - part.len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span file = { (const char *)data, size }, found;
	AUTO_FREE char *name = module_name_of(file);

	REQUIRE(!name || !strpbrk(name, "/-"));
	REQUIRE(!kernel_has_pvh_entry(file) || kernel_is_elf(file));
	REQUIRE(!kernel_find_payload(file, &found) || is_within(found, file));
	REQUIRE(!module_find_info(file, "depends=", &found) || is_within(found, file));
	REQUIRE(!kernel_find_release(file, &found) ||
	        (is_within(found, file) && !span_has(found, '\n')));
	return 0;
}
