#include "gateway/audit.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "channel/gateway.h"
#include "gateway/flow.h"

#define BATCH_BYTES (48 * KIB)
#define BATCH_MS 100
#define TEXT_MAX 1024
#define REPORTS_MAX 2048

static bool auditing, learning;

void audit_configure(bool audits, bool learns)
{
	auditing = audits;
	learning = learns;
}

static bool send_report(struct guest *guest, struct span report)
{
	return socket_send(guest->control.fd, report, NULL, MSG_DONTWAIT) > 0;
}

static void audit_flush(struct guest *guest)
{
	struct span lines = buf_span(&guest->audit), line;

	timer_stop(&guest->audit_due);
	/* Waiting for a slow host would stall every sandbox. The next line says what was lost. */
	if (lines.len > 0 && !send_report(guest, lines)) {
		guest->audit_dropped += guest->audit_dropped_told;
		while (span_take_until(&lines, '\n', &line))
			guest->audit_dropped++;
	}
	guest->audit_dropped_told = 0;
	buf_done(&guest->audit);
}

static void on_due(struct timer *timer)
{
	audit_flush(CONTAINER_OF(timer, struct guest, audit_due));
}

static void add_text(struct guest *guest, const char *key, struct span text)
{
	if (!text.data)
		return;
	buf_add(&guest->audit, SPAN(",\""));
	buf_add(&guest->audit, span_of(key));
	buf_add(&guest->audit, SPAN("\":"));
	json_add_quoted(&guest->audit, span_head(text, TEXT_MAX));
}

static void add_number(struct guest *guest, const char *key, uint64_t value)
{
	buf_format(&guest->audit, ",\"%s\":%" PRIu64, key, value);
}

static void begin(struct guest *guest, const char *event, const struct destination *to)
{
	if (buf_len(&guest->audit) == 0) {
		buf_add_u8(&guest->audit, REPORT_AUDIT);
		timer_start(&guest->audit_due, BATCH_MS, on_due);
	}
	buf_format(&guest->audit, "{\"version\":%d,\"time\":\"%s\"", AUDIT_FORMAT,
	           clock_format(clock_unix_ms()).text);
	add_text(guest, "sandbox", span_of(guest->id));
	add_text(guest, "event", span_of(event));
	if (guest->audit_dropped)
		add_number(guest, "lines_lost", guest->audit_dropped);
	guest->audit_dropped_told += TAKE(guest->audit_dropped, 0);
	if (to)
		add_text(guest, "host", span_of(destination_host(to).text));
	if (to && to->port)
		add_number(guest, "port", to->port);
}

static void end(struct guest *guest)
{
	buf_add(&guest->audit, SPAN("}\n"));
	if (buf_len(&guest->audit) >= BATCH_BYTES)
		audit_flush(guest);
}

bool audit_finish(struct guest *guest)
{
	if (guest->audit_dropped) {
		begin(guest, "gap", NULL);
		end(guest);
	}
	timer_stop(&guest->audit_due);
	return buf_len(&guest->audit) == 0 || send_report(guest, buf_span(&guest->audit));
}

static void add_verdict(struct guest *guest, bool allowed)
{
	buf_format(&guest->audit, ",\"allowed\":%s", allowed ? "true" : "false");
}

static void add_ground(struct guest *guest, const struct allow_rule *rule, const char *granted_by)
{
	add_text(guest, "rule", span_of(rule ? host_pattern_format(&rule->host).text : granted_by));
	add_text(guest, "rule_from", span_of(rule ? rule->origin : NULL));
}

static void add_rule(const struct flow *flow)
{
	add_ground(flow->guest, flow->verdict.rule, flow->granted_by);
}

void audit_lookup(struct guest *guest, const struct hostname *name, unsigned type,
                  const struct allow_rule *rule, const char *granted_by)
{
	if (!auditing)
		return;
	begin(guest, "lookup", &(struct destination){ .name = *name });
	add_number(guest, "type", type);
	add_verdict(guest, rule || granted_by);
	add_ground(guest, rule, granted_by);
	end(guest);
}

void audit_connection(const struct flow *flow)
{
	struct guest *guest = flow->guest;

	if (!auditing)
		return;
	begin(guest, "connection", &flow->to);
	add_verdict(guest, !flow->refused);
	add_rule(flow);
	add_text(guest, "address",
	         span_of(flow->dial.tried > 0 ? ip_format(&flow->dial.address).text : NULL));
	add_text(guest, "reason", span_of(flow->outcome));
	add_number(guest, "sent", flow->upstream.bytes_out);
	add_number(guest, "received", flow->upstream.bytes_in);
	add_number(guest, "ms", clock_monotonic_ms() - flow->started_ms);
	end(guest);
}

void audit_request(const struct flow *flow, const struct http_request *request, int status,
                   const char *refusal, uint64_t sent, uint64_t received)
{
	struct guest *guest = flow->guest;

	if (!auditing)
		return;
	begin(guest, "request", &flow->to);
	add_verdict(guest, !refusal);
	add_rule(flow);
	add_text(guest, "method", span_of(request->method));
	add_text(guest, "path", request->path);
	add_text(guest, "reason", span_of(refusal));
	add_number(guest, "status", (uint64_t)status);
	add_number(guest, "sent", sent);
	add_number(guest, "received", received);
	end(guest);
}

void audit_injection(const struct flow *flow, const char *secret_name)
{
	if (!auditing)
		return;
	begin(flow->guest, "injection", &flow->to);
	add_rule(flow);
	add_text(flow->guest, "secret", span_of(secret_name));
	end(flow->guest);
}

void audit_limit(struct guest *guest, const struct destination *to, const char *limit,
                 uint64_t value)
{
	if (!auditing)
		return;
	begin(guest, "limit", to);
	add_text(guest, "limit", span_of(limit));
	add_number(guest, "value", value);
	end(guest);
}

static void report_once(struct guest *guest, struct buf *report)
{
	const char *text = buf_string(report);

	if (guest->reported.count < REPORTS_MAX && !strv_has(&guest->reported, text) &&
	    send_report(guest, span_of(text)))
		strv_add(&guest->reported, text);
}

void report_blocked(struct guest *guest, const struct destination *to, const char *reason,
                    bool flag_would_allow)
{
	AUTO_BUF struct buf report = { 0 };
	bool is_web = to->port == 0 || to->port == 80 || to->port == 443;
	AUTO_JSON json_t *object =
		json_pack("{s:s, s:o?, s:o, s:o?}", "host", destination_host(to).text, "port",
	                  to->port ? json_integer(to->port) : NULL, "reason",
	                  json_text(span_of(reason)), "cure",
	                  flag_would_allow ? json_sprintf("%s %s", guest->flag,
	                                                  is_web ? destination_host(to).text
	                                                         : destination_format(to).text)
	                                   : NULL);

	buf_add_u8(&report, REPORT_BLOCKED);
	json_add(&report, object);
	report_once(guest, &report);
}

void report_reached(struct guest *guest, const struct destination *to)
{
	AUTO_BUF struct buf report = { 0 };

	if (!learning)
		return;
	buf_format(&report, "%c%s", REPORT_REACHED, destination_format(to).text);
	report_once(guest, &report);
}
