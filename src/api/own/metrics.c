/* /metrics, in Prometheus' text format. The operator is told of all tenants, the others of their
 * own. */
#include <inttypes.h>
#include <sys/resource.h>
#include <unistd.h>

#include "api/e2b/route.h"
#include "base/fd.h"

struct scrape {
	struct buf text;
	struct fleet *own; /* NULL for all */
};

static void declare(struct scrape *scrape, const char *name, const char *type, const char *help)
{
	buf_format(&scrape->text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static struct fleet *next_fleet(const struct scrape *scrape, const struct fleet *previous)
{
	return !scrape->own ? tenants_next_fleet(previous) : previous ? NULL : scrape->own;
}

static void add_counts(struct scrape *scrape, struct fleet *fleet)
{
	size_t counts[LEVEL_KUBERNETES + 1][2] = { 0 };
	const struct tenant *tenant = fleet_tenant(fleet);

	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));)
		counts[sandbox_info(sandbox)->level][sandbox_is_paused(sandbox)]++;
	for (enum level level = LEVEL_PROCESS; level <= LEVEL_KUBERNETES; level++) {
		if (level != tenant->policy->level && counts[level][0] + counts[level][1] == 0)
			continue;
		for (int is_paused = 0; is_paused <= 1; is_paused++)
			buf_format(&scrape->text,
			           "hutch_sandboxes{tenant=\"%s\",isolation=\"%s\",state=\"%s\"} "
			           "%zu\n",
			           tenant->name, level_name(level),
			           is_paused ? "paused" : "running", counts[level][is_paused]);
	}
}

static void add_durations(struct scrape *scrape, struct fleet *fleet)
{
	const struct tally *tally = fleet_tally(fleet);
	const char *tenant = fleet_tenant(fleet)->name;

	for (size_t i = 0; i < TALLY_BUCKETS; i++)
		buf_format(&scrape->text,
		           "hutch_sandbox_create_seconds_bucket{tenant=\"%s\",le=\"%g\"} %" PRIu64
		           "\n",
		           tenant, (double)tally_bounds_ms[i] / 1000, tally->created_within[i]);
	buf_format(&scrape->text,
	           "hutch_sandbox_create_seconds_bucket{tenant=\"%s\",le=\"+Inf\"} %" PRIu64 "\n"
	           "hutch_sandbox_create_seconds_sum{tenant=\"%s\"} %.6f\n"
	           "hutch_sandbox_create_seconds_count{tenant=\"%s\"} %" PRIu64 "\n",
	           tenant, tally->created, tenant, (double)tally->creating_us / 1e6, tenant,
	           tally->created);
}

enum figure {
	CREATED,
	FAILED,
	BLOCKED,
	CORES,
	MEMORY,
	DISK,
	SPARES,
	FIGURE_COUNT
};

static double read_figure(struct fleet *fleet, enum figure figure)
{
	const struct tally *tally = fleet_tally(fleet);
	double sums[FIGURE_COUNT] = { (double)tally->created, (double)tally->failed,
		                      (double)tally->blocked };
	size_t count;

	if (figure == SPARES)
		return (double)fleet_count_spares(fleet);
	for (struct sandbox *sandbox = NULL;
	     figure >= CORES && (sandbox = fleet_next(fleet, sandbox));) {
		const struct sandbox_metric *metrics = sandbox_past_metrics(sandbox, &count);

		if (count == 0)
			continue;
		sums[CORES] += (double)metrics[count - 1].busy / 1000;
		sums[MEMORY] += (double)metrics[count - 1].gauges.memory_bytes;
		sums[DISK] += (double)metrics[count - 1].gauges.disk_bytes;
	}
	return sums[figure];
}

static void add_tenants(struct scrape *scrape)
{
	static const struct {
		const char *name, *help;
	} figures[FIGURE_COUNT] = {
		{ "hutch_sandboxes_created_total", "Sandboxes that have started." },
		{ "hutch_sandbox_create_failures_total",
		  "Sandboxes that were admitted, and did not start." },
		{ "hutch_network_blocked_total",
		  "Lookups, connections and requests that were refused." },
		{ "hutch_sandbox_cpu_cores", "What running sandboxes used over the last 5 s." },
		{ "hutch_sandbox_memory_bytes", "What running sandboxes hold." },
		{ "hutch_sandbox_disk_bytes", "What running sandboxes have written." },
		{ "hutch_pool_sandboxes", "Sandboxes that are made ahead, and ready." },
	};
	struct fleet *fleet = NULL;

	declare(scrape, "hutch_sandboxes", "gauge", "Sandboxes that there are.");
	while ((fleet = next_fleet(scrape, fleet)))
		add_counts(scrape, fleet);
	declare(scrape, "hutch_sandbox_create_seconds", "histogram",
	        "From a create's admission until the sandbox runs.");
	while ((fleet = next_fleet(scrape, fleet)))
		add_durations(scrape, fleet);
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
		declare(scrape, figures[figure].name, figure < CORES ? "counter" : "gauge",
		        figures[figure].help);
		while ((fleet = next_fleet(scrape, fleet)))
			buf_format(&scrape->text, "%s{tenant=\"%s\"} %.15g\n", figures[figure].name,
			           fleet_tenant(fleet)->name, read_figure(fleet, figure));
	}
}

static void add_single(struct scrape *scrape, const char *name, const char *help, double value)
{
	declare(scrape, name, span_ends_with(span_of(name), "_total") ? "counter" : "gauge", help);
	buf_format(&scrape->text, "%s %.15g\n", name, value);
}

static double seconds_of(struct timeval time)
{
	return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void add_process(struct scrape *scrape)
{
	AUTO_DIR DIR *descriptors = dir_open(AT_FDCWD, "/proc/self/fd");
	uint64_t resident_kib = 0, open_count = 0;
	struct rusage usage = { 0 };
	struct rlimit files = { 0 };

	declare(scrape, "hutch_http_responses_total", "counter",
	        "Responses by their status, those of sandboxes' ports too.");
	for (int digit = 1; digit <= 5; digit++)
		buf_format(&scrape->text, "hutch_http_responses_total{code=\"%dxx\"} %" PRIu64 "\n",
		           digit, http_tally.responses[digit]);
	while (dir_next(descriptors))
		open_count++;
	getrusage(RUSAGE_SELF, &usage);
	getrlimit(RLIMIT_NOFILE, &files);
	file_read_number(AT_FDCWD, "/proc/self/status", "VmRSS:", &resident_kib);
	add_single(scrape, "hutch_http_connections", "Connections that are open.",
	           (double)http_tally.connections);
	add_single(scrape, "process_cpu_seconds_total", "The server's own processor time.",
	           seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime));
	add_single(scrape, "process_resident_memory_bytes", "The server's own memory.",
	           (double)(resident_kib * KIB));
	add_single(scrape, "process_open_fds", "The server's descriptors.", (double)open_count);
	add_single(scrape, "process_max_fds", "The most that it may have.", (double)files.rlim_cur);
}

static void report(struct e2b_job *job, struct sandbox *sandbox, json_t *body)
{
	struct scrape scrape = { .own = fleet_tenant(job->fleet)->is_operator ? NULL : job->fleet };

	declare(&scrape, "hutch_build_info", "gauge", "Always 1.");
	buf_add(&scrape.text, SPAN("hutch_build_info{version=\"" HUTCH_VERSION "\"} 1\n"));
	add_tenants(&scrape);
	if (!scrape.own)
		add_process(&scrape);
	http_respond(job->exchange, 200, "text/plain; version=0.0.4; charset=utf-8",
	             buf_span(&scrape.text));
	buf_done(&scrape.text);
	job_free(job);
}

const struct route own_metric_routes[] = {
	{ CONTROL, "GET", "/metrics", report, .flags = ROUTE_BEARER },
	{ 0 },
};
