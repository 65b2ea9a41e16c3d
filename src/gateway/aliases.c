#include "gateway/aliases.h"

#include "base/alloc.h"
#include "base/clock.h"

#define BASE 0xc6120000U
#define SPAN_OF_RANGE (1U << 17)
#define REMEMBERED 4096

struct alias {
	char *name;
	uint32_t hash, address;
};

static uint32_t hash_of(const char *text)
{
	uint32_t hash = 0;

	for (; *text; text++)
		hash = hash * 33 + (uint8_t)*text;
	return hash;
}

uint32_t aliases_issue(struct aliases *aliases, const struct hostname *name)
{
	uint32_t hash = hash_of(name->text);

	for (size_t i = 0; i < aliases->count; i++)
		if (aliases->ring[i].hash == hash && strcmp(aliases->ring[i].name, name->text) == 0)
			return aliases->ring[i].address;
	/* After a restart, what a guest has cached should be unknown, not another name's. */
	if (aliases->issued == 0)
		aliases->first = (uint32_t)clock_monotonic_us();
	if (aliases->count < REMEMBERED)
		APPEND(aliases->ring, aliases->count) = (struct alias){ 0 };

	struct alias *alias = &aliases->ring[aliases->issued % REMEMBERED];
	/* Every fourth, as some programs shun addresses that end in .0 or .255. */
	uint32_t number = (aliases->first + (uint32_t)aliases->issued++) % (SPAN_OF_RANGE / 4);
	free(alias->name);
	*alias = (struct alias){ xstrdup(name->text), hash, BASE + 4 * number + 1 };
	return alias->address;
}

bool ip_is_alias(const struct ip *ip)
{
	uint32_t address;

	return ip_to_v4(ip, &address) && address - BASE < SPAN_OF_RANGE;
}

bool aliases_find(const struct aliases *aliases, const struct ip *ip, struct hostname *out)
{
	uint32_t address;

	for (size_t i = 0; ip_to_v4(ip, &address) && i < aliases->count; i++)
		if (aliases->ring[i].address == address)
			return hostname_parse(span_of(aliases->ring[i].name), out);
	return false;
}

void aliases_done(struct aliases *aliases)
{
	for (size_t i = 0; i < aliases->count; i++)
		free(aliases->ring[i].name);
	free(aliases->ring);
	*aliases = (struct aliases){ 0 };
}
