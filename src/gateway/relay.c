/* Carrying bytes both ways without reading them. */
#include "base/limits.h"
#include "gateway/flow.h"

/* Through the buffers, for TLS and for what was read before the relay began. */
static int copy(struct side *from, struct side *to, uint64_t *allowance)
{
	bool changed = false;

	if (from->tls || to->tls)
		changed = side_fill(from);
	if (buf_len(&to->out) < SIDE_FULL) {
		struct span bytes = span_head(buf_span(&from->in), *allowance);

		*allowance -= bytes.len;
		buf_add(&to->out, bytes);
		buf_consume(&from->in, bytes.len);
		changed |= bytes.len > 0;
	}
	changed |= side_flush(to);
	if (to->broken || from->broken)
		return -EPIPE;
	if (buf_len(&to->out) == 0 && buf_len(&from->in) > 0 && *allowance == 0)
		return PUMP_SPENT;
	if (buf_len(&to->out) == 0 && buf_len(&from->in) == 0 && from->ended)
		return PUMP_ENDED;
	return changed ? PUMP_YIELDED : PUMP_WAITING;
}

int flow_splice(struct side *from, struct side *to, struct pump *pump, uint64_t *allowance)
{
	uint64_t before = *allowance;
	size_t held = pump->held;

	if (!from->readable && held == 0 && before > 0)
		return PUMP_WAITING;
	int r = pump_run(pump, from->watch.fd, to->watch.fd, allowance);
	from->bytes_in += before - *allowance;
	to->bytes_out += held + (before - *allowance) - pump->held;
	from->readable = r != PUMP_WAITING || pump->held > 0;
	return r;
}

static int carry(struct side *from, struct side *to, struct pump *pump, uint64_t *allowance)
{
	bool is_buffered =
		from->tls || to->tls || from->ended || buf_len(&from->in) + buf_len(&to->out) > 0;
	int r = is_buffered ? copy(from, to, allowance) : flow_splice(from, to, pump, allowance);
	char byte;

	/* Sending exactly the allowance is no offence. */
	if (r == PUMP_SPENT && !is_buffered) {
		ssize_t more = side_peek(from, &byte, 1);

		r = more > 0 ? PUMP_SPENT : more == -EAGAIN ? PUMP_WAITING : PUMP_ENDED;
	}
	if (r == PUMP_ENDED)
		side_shut(to);
	return r;
}

enum step step_relay(struct flow *flow)
{
	int r = dial_step(flow);

	if (r <= 0)
		return r < 0 ? flow_break_off(flow) : STEP_WAIT;
	/* From here on, words of ours would land in the middle of someone else's. */
	flow->protocol = PROTOCOL_OTHER;

	uint64_t allowed = flow_allowance(flow), left = allowed, unlimited = UNLIMITED;
	int up = carry(&flow->client, &flow->upstream, &flow->to_host, &left);
	flow_spend(flow, allowed - left);
	if (up == PUMP_SPENT)
		return flow_refuse_for_cap(flow);

	int down = carry(&flow->upstream, &flow->client, &flow->to_guest, &unlimited);
	/* A host that has stopped listening may still have something to say. */
	if (down < 0 || (up < 0 && down != PUMP_YIELDED && flow->to_guest.held == 0)) {
		side_reset(&flow->client);
		side_reset(&flow->upstream);
		return STEP_DONE;
	}
	if (up == PUMP_ENDED && down == PUMP_ENDED)
		return socks_has_unsent(flow->dial.socks) ? STEP_WAIT : STEP_DONE;
	if (up != PUMP_YIELDED && down != PUMP_YIELDED)
		return STEP_WAIT;
	flow_wake(flow);
	return STEP_AGAIN;
}
