/* Ending a connection so that the guest can tell why: in HTTP with words, in TLS with an alert. */
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "gateway/audit.h"
#include "gateway/flow.h"
#include "policy/quantity.h"

/* Closing with bytes unread would send a reset, which can overtake what we have said. */
#define FINISH_WITHIN_MS 5000
#define ALERT_ACCESS_DENIED "\x15\x03\x03\x00\x02\x02\x31"

void flow_note_refusal(struct flow *flow, const char *reason, bool flag_would_allow)
{
	if (flow->outcome)
		return;
	flow->refused = true;
	flow->outcome = xstrdup(reason);
	flow->verdict.operator_can_allow = flag_would_allow;
	report_blocked(flow->guest, &flow->to, reason, flag_would_allow);
}

enum step step_finish(struct flow *flow)
{
	bool changed = side_flush(&flow->client);

	if (side_shut(&flow->client))
		flow_set_deadline(flow, FINISH_WITHIN_MS);
	changed |= side_fill(&flow->client);
	buf_done(&flow->client.in);
	if (flow->is_late || flow->client.broken || (flow->client.shut && flow->client.ended))
		return STEP_DONE;
	return changed ? STEP_AGAIN : STEP_WAIT;
}

enum step flow_wind_up(struct flow *flow)
{
	flow_become(flow, step_finish);
	flow_set_deadline(flow, FINISH_WITHIN_MS);
	return STEP_AGAIN;
}

static void explain_in_http(struct flow *flow)
{
	struct address_text to = destination_format(&flow->to);
	AUTO_BUF struct buf body = { 0 };

	buf_format(&body, "hutch: %s %s: %s.", flow->refused ? "blocked" : "cannot reach", to.text,
	           flow->outcome);
	if (flow->verdict.operator_can_allow)
		buf_format(&body, " The operator can allow it with %s %s.", flow->guest->flag,
		           to.text);
	buf_format(&flow->client.out,
	           "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
	           "Connection: close\r\n\r\n%s\n",
	           flow->refused ? "403 Blocked by hutch" : "502 Bad Gateway", buf_len(&body) + 1,
	           buf_string(&body));
}

enum step flow_break_off(struct flow *flow)
{
	side_reset(&flow->upstream);
	if (flow->protocol == PROTOCOL_HTTP) {
		explain_in_http(flow);
	} else if (flow->protocol >= PROTOCOL_TLS && flow->refused && flow->client.bytes_out == 0) {
		buf_add(&flow->client.out, SPAN(ALERT_ACCESS_DENIED));
	} else {
		side_reset(&flow->client);
		return STEP_DONE;
	}
	return flow_wind_up(flow);
}

enum step flow_refuse(struct flow *flow, const char *format, ...)
{
	char reason[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	flow_note_refusal(flow, reason, false);
	return flow_break_off(flow);
}

enum step flow_refuse_for_cap(struct flow *flow)
{
	uint64_t cap = flow->verdict.cap->max_sent;

	audit_limit(flow->guest, &flow->to, "max-sent", cap);
	return flow_refuse(flow, "it would pass the max-sent (%s) of the rule for %s",
	                   cap ? limit_format(LIMIT_DISK, cap).text : "0",
	                   host_pattern_format(&flow->verdict.cap->host).text);
}

enum step flow_fail(struct flow *flow, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (!flow->outcome && vasprintf(&flow->outcome, format, args) < 0)
		flow->outcome = xstrdup("out of memory");
	va_end(args);
	return flow_break_off(flow);
}
