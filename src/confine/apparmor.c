#include "confine/apparmor.h"

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "base/shell.h"

#define SHIPPED "share/hutch/apparmor/hutch"
#define SHIPPED_NAME "profile hutch"
#define SHIPPED_PREFIX "/usr{,/local}"

static int find_prefix(char **out, struct error *err)
{
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;
	*out = path_resolve(libexec, "../..");
	return 0;
}

/* Profiles of the same name replace each other, and a host may have several installations. */
static char *name_for(const char *prefix)
{
	uint32_t hash = 2166136261U; /* FNV-1a */

	for (; *prefix; prefix++)
		hash = (hash ^ (uint8_t)*prefix) * 16777619U;
	return xformat("hutch-%08x", hash);
}

/* AppArmor reads a path as a pattern, in which an octal escape stands for just that byte. */
static void add_literal_path(struct buf *out, const char *path)
{
	for (; *path; path++) {
		uint8_t byte = (uint8_t)*path;

		buf_format(out, byte < ' ' || strchr("\\\"*?[]{}^@,", byte) ? "\\%03o" : "%c",
		           byte);
	}
}

int apparmor_add_profile(struct buf *out, struct error *err)
{
	AUTO_BUF struct buf shipped = { 0 };
	AUTO_FREE char *prefix = NULL;
	uint8_t byte;
	int r = find_prefix(&prefix, err);

	if (r < 0)
		return r;
	AUTO_FREE char *path = path_resolve(prefix, SHIPPED), *name = name_for(prefix);
	r = file_read(AT_FDCWD, path, &shipped, 64 * KIB);
	if (r < 0)
		return error_sys(err, r,
		                 "hutch is not whole; install it with `cmake --install`: %s", path);
	for (struct span rest = buf_span(&shipped); rest.len > 0;) {
		if (span_take_prefix(&rest, SHIPPED_NAME))
			buf_format(out, "profile %s", name);
		else if (span_take_prefix(&rest, SHIPPED_PREFIX))
			add_literal_path(out, strcmp(prefix, "/") == 0 ? "" : prefix);
		else if (span_take_u8(&rest, &byte))
			buf_add_u8(out, byte);
	}
	return 0;
}

char *apparmor_install_command(void)
{
	AUTO_FREE char *prefix = NULL;
	struct error unused;

	if (find_prefix(&prefix, &unused) < 0)
		return xstrdup("hutch doctor");

	AUTO_FREE char *program = path_resolve(prefix, "bin/hutch"), *name = name_for(prefix);
	AUTO_FREE char *word = shell_word(program);
	return xformat("%s doctor --apparmor-profile | sudo tee /etc/apparmor.d/%s | sudo "
	               "apparmor_parser --replace",
	               word, name);
}
