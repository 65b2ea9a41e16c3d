#include "sandbox/access.h"

struct tenant *access_check(struct access *access, struct span key, char id[KEY_ID_SIZE])
{
	struct tenant *tenant = &access->operator;

	return span_equal_secret(key, span_of(tenant->state->api_key)) ? tenant : NULL;
}
