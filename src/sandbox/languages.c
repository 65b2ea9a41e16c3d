#include "sandbox/languages.h"

#include "policy/policy.h"

#define ARGV(...) ((const char *const[]){ __VA_ARGS__, NULL })
/* Node's parser is among its internals. Those checks would abort it once a callback is interrupted.
 */
#define NODE(...) ARGV("node", "--expose-internals", "--no-force-async-hooks-checks", __VA_ARGS__)

static const char python_kernel[] = GUEST_PROGRAMS "/kernels/python",
		  node_kernel[] = GUEST_PROGRAMS "/kernels/node/kernel.js",
		  isolate_kernel[] = GUEST_PROGRAMS "/kernels/node/isolate.js",
		  bash_kernel[] = GUEST_PROGRAMS "/kernels/bash/kernel.sh",
		  r_kernel[] = GUEST_PROGRAMS "/kernels/r/kernel.R",
		  java_kernel[] = GUEST_PROGRAMS "/kernels/java/Kernel.java";

const char *const language_python_on_path[] = { "python3", python_kernel, NULL };

static const struct language languages[] = {
	{ "python", "py", "Python 3.8 or later (Debian's python3)", NULL },
	{ "javascript", "js", "Node.js 18 or later (Debian's nodejs)", NODE(node_kernel) },
	{ "typescript", "ts", "Node.js 18 or later (Debian's nodejs and node-typescript)",
	  NODE(node_kernel, "typescript") },
	{ "bash", "sh", "bash 4.4 or later", ARGV("bash", bash_kernel) },
	{ "r", NULL, "R 3.5 or later (Debian's r-base-core)", ARGV("Rscript", r_kernel) },
	{ "java", NULL, "a JDK, 11 or later (Debian's default-jdk-headless)",
	  ARGV("java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
	       "--add-opens=java.base/java.io=ALL-UNNAMED",
	       "--add-opens=java.base/java.lang=ALL-UNNAMED",
	       "--add-opens=java.base/java.util.concurrent=ALL-UNNAMED",
	       "--add-opens=java.base/java.util=ALL-UNNAMED", java_kernel) },
	{ "isolate", NULL,
	  "Node.js 18 or later and npm's workerd, as the stock template `isolate` has",
	  NODE(isolate_kernel) },
};

int language_find(const char *name, const struct language **out, struct error *err)
{
	struct span wanted = span_of(name ?: languages[0].name);

	ARRAY_EACH(language, languages) {
		*out = language;
		if (span_is_nocase(wanted, language->name) ||
		    (language->alias && span_is_nocase(wanted, language->alias)))
			return 0;
	}
	error_format(err, -EINVAL, false, "there is no language '%.*s'; use one of",
	             SPAN_SHOWN(wanted));
	ARRAY_EACH(language, languages)
		error_append(err, "%s %s", language == languages ? ":" : ",", language->name);
	return -EINVAL;
}

const struct language *language_of_context(struct span id)
{
	struct span name = span_head(id, span_find(id, SPAN("-")));

	ARRAY_EACH(language, languages) {
		if (span_is(name, language->name))
			return language;
	}
	return NULL;
}
