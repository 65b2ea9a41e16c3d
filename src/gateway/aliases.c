#include "gateway/aliases.h"

#include <sys/mman.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "channel/gateway.h"

#define BASE 0xc6120000U
#define SPAN_OF_RANGE (1U << 17)
#define REMEMBERED 4096
#define TABLE_FORMAT 1

/* The gateway that wrote it may have been killed at any point, so nothing in it is relied on. */
struct alias_table {
	uint32_t format;
	uint32_t first; /* the number that the ring started at */
	uint64_t issued;
	struct alias {
		uint32_t hash, address;
		char name[256];
	} ring[REMEMBERED];
};

_Static_assert(sizeof(struct alias_table) <= GATEWAY_ALIASES_BYTES, "the table fits its file");

static struct span name_of(const struct alias *alias)
{
	return (struct span){ alias->name, strnlen(alias->name, sizeof(alias->name)) };
}

static size_t count_of(const struct alias_table *table)
{
	return table && table->format == TABLE_FORMAT ? MIN(table->issued, REMEMBERED) : 0;
}

void aliases_keep_in(struct aliases *aliases, int fd)
{
	void *table =
		mmap(NULL, sizeof(struct alias_table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (table != MAP_FAILED)
		*aliases = (struct aliases){ table, true };
}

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
	struct alias_table *table = aliases->table = aliases->table ?: NEW(struct alias_table);

	for (size_t i = 0; i < count_of(table); i++)
		if (table->ring[i].hash == hash && span_is(name_of(&table->ring[i]), name->text))
			return table->ring[i].address;
	/* What a guest has from another table should be unknown, not another name's. */
	if (count_of(table) == 0) {
		table->first = (uint32_t)clock_monotonic_us();
		table->issued = 0;
		table->format = TABLE_FORMAT;
	}
	struct alias *alias = &table->ring[table->issued % REMEMBERED];
	/* Every fourth, as some programs shun addresses that end in .0 or .255. */
	uint32_t number = (table->first + (uint32_t)table->issued) % (SPAN_OF_RANGE / 4);

	*alias = (struct alias){ hash, BASE + 4 * number + 1 };
	memcpy(alias->name, name->text, strlen(name->text));
	table->issued++;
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

	for (size_t i = 0; ip_to_v4(ip, &address) && i < count_of(aliases->table); i++)
		if (aliases->table->ring[i].address == address)
			return hostname_parse(name_of(&aliases->table->ring[i]), out);
	return false;
}

void aliases_done(struct aliases *aliases)
{
	if (aliases->is_shared)
		munmap(aliases->table, sizeof(*aliases->table));
	else
		free(aliases->table);
	*aliases = (struct aliases){ 0 };
}
