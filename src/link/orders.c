#include "link/orders.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"

#define ENTROPY_DIGITS 128
#define MEASURE_COUNT (sizeof(struct measures) / sizeof(uint64_t))

void orders_add_moment(struct buf *out)
{
	char entropy[ENTROPY_DIGITS + 1];

	text_random(entropy, sizeof(entropy), ALPHABET_HEX);
	field_add_text(out, ORDER_ENTROPY, entropy);
	explicit_bzero(entropy, sizeof(entropy));
	field_add_number(out, ORDER_TIME_NS, clock_unix_ns());
}

void orders_add_plan(struct buf *out, const struct plan *plan)
{
	const struct creds *creds = &plan->creds;

	for (char *const *word = plan->argv; *word; word++)
		field_add_text(out, FIELD_ARG, *word);
	field_add_number(out, ORDER_UID, creds->uid);
	field_add_number(out, ORDER_GID, creds->gid);
	for (size_t i = 0; creds->set_groups && i < creds->group_count; i++)
		field_add_number(out, ORDER_GROUP, creds->groups[i]);
	field_add_number(out, ORDER_BOUNDING, creds->bounding);
	field_add_number(out, ORDER_HELD, creds->held);
	field_add_number(out, ORDER_NO_NEW_PRIVS, creds->no_new_privs);
	field_add_number(out, ORDER_FILTER, plan->filter);
	field_add_number(out, ORDER_SEALED, plan->sealed);
	field_add_number(out, ORDER_HAS_NETWORK, plan->capture.connections);
	for (size_t i = 0; i < plan->capture.loopback_port_count; i++)
		field_add_number(out, FIELD_PORT, plan->capture.loopback_ports[i]);
	field_add_number(out, ORDER_OPEN_FILES, plan->rlimits.open_files);
	field_add_number(out, ORDER_OPEN_FILES_MAX, plan->rlimits.open_files_max);
}

static void read_lists(struct span fields, struct ordered_plan *out)
{
	struct creds *creds = &out->plan.creds;
	struct capture *capture = &out->plan.capture;
	struct span value;
	uint64_t number;
	uint8_t tag;

	while (field_take(&fields, &tag, &value)) {
		if (!span_take_be64(&value, &number))
			continue;
		if (tag == FIELD_PORT)
			APPEND(out->ports, capture->loopback_port_count) = (uint16_t)number;
		if (tag == ORDER_GROUP && creds->group_count < CREDS_GROUPS_MAX)
			creds->groups[creds->group_count++] = (gid_t)number;
	}
	capture->loopback_ports = out->ports;
}

int orders_read_plan(struct span fields, struct ordered_plan *out, struct error *err)
{
	static char *const no_variables[] = { NULL };
	uint64_t filter = field_number(fields, ORDER_FILTER, FILTER_NONE);
	struct plan *plan = &out->plan;

	*out = (struct ordered_plan){ 0 };
	if (!field_list(fields, FIELD_ARG, &out->argv) || out->argv.count == 0 ||
	    filter == FILTER_NONE || filter >= FILTER_SEAL)
		return error_set(err, -EPROTO, "the guest was not told how to start its agent");
	plan->argv = out->argv.items;
	plan->envp = no_variables;
	plan->filter = (enum filter)filter;
	plan->sealed = field_number(fields, ORDER_SEALED, true);
	plan->creds = (struct creds){
		.uid = (uid_t)field_number(fields, ORDER_UID, UINT32_MAX),
		.gid = (gid_t)field_number(fields, ORDER_GID, UINT32_MAX),
		.set_groups = true,
		.bounding = field_number(fields, ORDER_BOUNDING, 0),
		.held = field_number(fields, ORDER_HELD, 0),
		.no_new_privs = field_number(fields, ORDER_NO_NEW_PRIVS, true),
	};
	plan->capture.lookups = true;
	plan->capture.connections = field_number(fields, ORDER_HAS_NETWORK, false);
	plan->rlimits = RLIMITS_NONE;
	/* A plan that was never given any has zeros. */
	plan->rlimits.open_files = field_number(fields, ORDER_OPEN_FILES, 0) ?: UNLIMITED;
	plan->rlimits.open_files_max = field_number(fields, ORDER_OPEN_FILES_MAX, 0) ?: UNLIMITED;
	read_lists(fields, out);
	return 0;
}

void ordered_plan_done(struct ordered_plan *ordered)
{
	strv_done(&ordered->argv);
	free(TAKE_PTR(ordered->ports));
}

void orders_add_limits(struct buf *out, const struct limits *limits)
{
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		field_add_number(out, (uint8_t)(ORDER_LIMIT + limit), limits->of[limit]);
}

struct limits orders_read_limits(struct span fields)
{
	struct limits limits;

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		limits.of[limit] = field_number(fields, (uint8_t)(ORDER_LIMIT + limit), UNLIMITED);
	return limits;
}

void orders_add_mount(struct buf *out, const char *path, mode_t type, unsigned flags,
                      const char *volume)
{
	AUTO_BUF struct buf mount = { 0 };

	field_add_text(&mount, FIELD_PATH, path);
	field_add_number(&mount, FIELD_MODE, type);
	field_add_number(&mount, FIELD_FLAGS, flags);
	field_add_text(&mount, FIELD_ID, volume);
	field_add(out, ORDER_MOUNT, buf_span(&mount));
}

void orders_add_measures(struct buf *out, const struct measures *measures)
{
	uint64_t numbers[MEASURE_COUNT];

	memcpy(numbers, measures, sizeof(numbers));
	for (size_t i = 0; i < MEASURE_COUNT; i++)
		field_add_number(out, (uint8_t)(ORDER_MEASURES + i), numbers[i]);
}

struct measures orders_read_measures(struct span fields)
{
	const size_t stuck_at = offsetof(struct measures, stuck) / sizeof(uint64_t);
	uint64_t numbers[MEASURE_COUNT];
	struct measures measures;

	for (size_t i = 0; i < MEASURE_COUNT; i++)
		numbers[i] = field_number(fields, (uint8_t)(ORDER_MEASURES + i),
		                          i == stuck_at ? LIMIT_COUNT : 0);
	memcpy(&measures, numbers, sizeof(measures));
	measures.stuck = MIN(measures.stuck, LIMIT_COUNT);
	return measures;
}
