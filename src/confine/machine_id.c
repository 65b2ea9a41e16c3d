#include "confine/machine_id.h"

#include "base/alloc.h"
#include "base/text.h"

const struct identity_file identity_files[] = {
	{ "/etc/machine-id", 32, 0444, true },
	{ "/var/lib/dbus/machine-id", 32, 0444 },
	{ "/var/lib/systemd/random-seed", 511, 0600 },
	{ "/var/lib/urandom/random-seed", 511, 0600 },
	{ 0 },
};

char *identity_new_text(size_t digits)
{
	char *text = xalloc(digits + 2);

	text_random(text, digits + 1, ALPHABET_HEX);
	text[digits] = '\n';
	return text;
}

char *identity_new_boot_id(void)
{
	char *uuid = identity_new_text(36);

	uuid[8] = uuid[13] = uuid[18] = uuid[23] = '-';
	return uuid;
}
