#include "gateway/flow.h"

#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/limits.h"
#include "gateway/audit.h"
#include "gateway/sockets.h"

/* So that one busy connection does not keep the loop from the others. */
#define STEPS_PER_TURN 4

static void drop_state(struct flow *flow)
{
	if (flow->free_state)
		TAKE_PTR(flow->free_state)(flow);
	flow->state = NULL;
}

void flow_free(struct flow *flow)
{
	drop_state(flow);
	if (flow->to.port || flow->refused)
		audit_connection(flow);
	flow->guest->flow_count--;
	list_remove(&flow->link);
	dial_done(&flow->dial);
	pump_done(&flow->to_host);
	pump_done(&flow->to_guest);
	side_close(&flow->client);
	side_close(&flow->upstream);
	timer_stop(&flow->wakeup);
	timer_stop(&flow->deadline);
	free(flow->outcome);
	free(flow);
}

static void advance(struct flow *flow)
{
	enum step result = STEP_AGAIN;

	timer_stop(&flow->wakeup);
	for (int i = 0; result == STEP_AGAIN && i < STEPS_PER_TURN && !timer_active(&flow->wakeup);
	     i++)
		result = flow->step(flow);
	if (result == STEP_DONE)
		flow_free(flow);
	else if (result == STEP_AGAIN)
		flow_wake(flow);
}

static void on_wakeup(struct timer *timer)
{
	advance(CONTAINER_OF(timer, struct flow, wakeup));
}

void flow_wake(struct flow *flow)
{
	if (!timer_active(&flow->wakeup))
		timer_start(&flow->wakeup, 0, on_wakeup);
}

static void on_client(struct side *side)
{
	advance(CONTAINER_OF(side, struct flow, client));
}

void flow_on_upstream(struct side *side)
{
	advance(CONTAINER_OF(side, struct flow, upstream));
}

static void on_deadline(struct timer *timer)
{
	struct flow *flow = CONTAINER_OF(timer, struct flow, deadline);

	flow->is_late = true;
	advance(flow);
}

void flow_set_deadline(struct flow *flow, uint64_t ms)
{
	flow->is_late = false;
	if (ms > 0)
		timer_start(&flow->deadline, ms, on_deadline);
	else
		timer_stop(&flow->deadline);
}

enum step flow_become(struct flow *flow, flow_step *step)
{
	flow_set_deadline(flow, 0);
	flow->step = step;
	return STEP_AGAIN;
}

static uint64_t *sent_under_cap(const struct flow *flow)
{
	return &flow->guest->sent[flow->verdict.cap - flow->guest->network.rules];
}

uint64_t flow_allowance(const struct flow *flow)
{
	return flow->verdict.cap ? flow->verdict.cap->max_sent - *sent_under_cap(flow) : UNLIMITED;
}

void flow_spend(struct flow *flow, uint64_t bytes)
{
	if (flow->verdict.cap)
		*sent_under_cap(flow) += MIN(bytes, flow_allowance(flow));
}

bool flow_judge_again(struct flow *flow)
{
	const struct guest *guest = flow->guest;
	bool has_address = flow->dial.tried > 0 && !flow->dial.proxy && !flow->dial.uses_socks;

	if (!flow->verdict.rule)
		return true;
	struct verdict now = network_judge(&guest->network, &guest->client, &flow->to);
	if (!now.rule || (now.narrowed && !flow->verdict.narrowed) ||
	    (has_address && network_refuse_address(&guest->network, &guest->client, &flow->to,
	                                           &flow->dial.address, false)))
		return false;
	flow->verdict.rule = now.rule;
	flow->verdict.cap = now.cap;
	return true;
}

void flow_cut(struct flow *flow, const char *reason)
{
	flow_note_refusal(flow, reason, false);
	side_reset(&flow->client);
	side_reset(&flow->upstream);
	flow_free(flow);
}

bool flow_has_unsent(struct flow *flow)
{
	int unread = 0;

	ioctl(flow->client.watch.fd, FIONREAD, &unread);
	return !flow->outcome && !flow->upstream.broken &&
	       (unread > 0 || flow->to_host.held > 0 || buf_len(&flow->upstream.out) > 0 ||
	        socks_has_unsent(flow->dial.socks));
}

flow_step *flow_judge(struct flow *flow)
{
	struct guest *guest = flow->guest;
	struct destination *to = &flow->to;
	const char *kind = ip_special_kind(&to->ip);
	flow_step *step = step_sniff;

	if (ip_is_alias(&to->ip) && !aliases_find(&guest->aliases, &to->ip, &to->name)) {
		flow_note_refusal(flow, "that address stands for no name; look the name up again",
		                  false);
	} else if (kind && strcmp(kind, "loopback") == 0) {
		to->ip = ip_from_v4(0x7f000001);
		if (network_has_host_port(&guest->network, to->port))
			flow->granted_by = "host-port";
		else
			flow_note_refusal(flow,
			                  guest->is_proxied ? "no --host-port opens that port"
			                                    : "nothing listens there",
			                  false);
	} else if (guest_database_at(guest, to)) {
		flow->granted_by = "secret";
		step = step_postgres;
	} else {
		flow->verdict = network_judge(&guest->network, &guest->client, to);
		if (!flow->verdict.rule)
			flow_note_refusal(flow, flow->verdict.refusal,
			                  flow->verdict.operator_can_allow);
	}
	flow->dial.target = *to;
	return step;
}

void flow_start(struct guest *guest, int fd, const struct destination *to)
{
	struct flow *flow = NEW(struct flow);

	flow->guest = guest;
	flow->started_ms = clock_monotonic_ms();
	guest->flow_count++;
	list_append(&guest->flows, &flow->link);
	side_open(&flow->client, fd, on_client);
	if (to)
		flow->to = *to;
	if (guest->is_proxied) {
		flow->step = step_proxy;
	} else if (to || socket_original_destination(fd, &flow->to)) {
		flow->step = flow_judge(flow);
	} else {
		flow_cut(flow, "its destination is not known");
		return;
	}
	if (guest->flow_count > GUEST_FLOWS_MAX) {
		audit_limit(guest, &flow->to, "connections", GUEST_FLOWS_MAX);
		flow_cut(flow, "the sandbox has 1024 connections open, which is the most");
	}
}
