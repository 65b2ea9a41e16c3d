/*
 * Node has no call that reseeds its OpenSSL, so a kernel that has been copied loads
 * libhutch-join.so as an addon, which does just that.
 */
#include <stddef.h>
#include <sys/random.h>

__attribute__((weak, visibility("default"))) void RAND_add(const void *bytes, int count,
                                                           double entropy);
__attribute__((visibility("default"))) void *napi_register_module_v1(void *env, void *exports);

void *napi_register_module_v1(void *env, void *exports)
{
	char seed[48];

	if (RAND_add && getrandom(seed, sizeof(seed), 0) == sizeof(seed))
		RAND_add(seed, sizeof(seed), sizeof(seed));
	return exports;
}
