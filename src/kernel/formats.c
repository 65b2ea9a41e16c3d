#include "kernel/formats.h"

#include <ctype.h>
#include <elf.h>

/* Offsets from Linux's x86 boot protocol. */
#define SETUP_SECTORS_AT 0x1f1
#define HEADER_MAGIC_AT 0x202
#define PAYLOAD_AT 0x248
#define SECTOR_BYTES 512

#define NOTE_PVH_ENTRY 18
#define RELEASE_MAX 64

static bool slice(struct span file, uint64_t offset, uint64_t len, struct span *out)
{
	if (offset > file.len)
		return false;
	file = span_after(file, offset);
	return span_take(&file, len, out);
}

/* The file and we are both little-endian. */
static bool copy_out(struct span file, uint64_t offset, void *out, size_t size)
{
	struct span bytes;

	if (!slice(file, offset, size, &bytes))
		return false;
	memcpy(out, bytes.data, size);
	return true;
}

bool kernel_is_elf(struct span file)
{
	return span_take_prefix(&file, ELFMAG);
}

bool kernel_find_payload(struct span vmlinuz, struct span *out)
{
	struct {
		uint32_t offset, len;
	} payload;
	struct span magic;
	uint8_t sectors;

	if (!slice(vmlinuz, HEADER_MAGIC_AT, 4, &magic) || !span_is(magic, "HdrS") ||
	    !copy_out(vmlinuz, SETUP_SECTORS_AT, &sectors, sizeof(sectors)) ||
	    !copy_out(vmlinuz, PAYLOAD_AT, &payload, sizeof(payload)) || payload.len < 8 ||
	    !slice(vmlinuz, (sectors + 1ULL) * SECTOR_BYTES + payload.offset, payload.len, out))
		return false;
	/* The unpacked size follows it, except that gzip has that as its own last field. */
	if (!span_is(span_head(*out, 2), "\x1f\x8b"))
		out->len -= sizeof(uint32_t);
	return true;
}

static bool read_header(struct span elf, Elf64_Ehdr *out)
{
	return kernel_is_elf(elf) && copy_out(elf, 0, out, sizeof(*out)) &&
	       out->e_ident[EI_CLASS] == ELFCLASS64 && out->e_machine == EM_X86_64 &&
	       out->e_phoff <= elf.len && out->e_shoff <= elf.len;
}

static bool has_pvh_note(struct span notes)
{
	struct span head, name, value;
	Elf64_Nhdr note;

	while (span_take(&notes, sizeof(note), &head) && copy_out(head, 0, &note, sizeof(note)) &&
	       span_take(&notes, (note.n_namesz + 3ULL) & ~3ULL, &name) &&
	       span_take(&notes, (note.n_descsz + 3ULL) & ~3ULL, &value))
		if (note.n_type == NOTE_PVH_ENTRY && span_equal(name, SPAN("Xen\0")))
			return true;
	return false;
}

bool kernel_has_pvh_entry(struct span elf)
{
	Elf64_Ehdr header;
	Elf64_Phdr part;
	struct span notes;

	if (!read_header(elf, &header))
		return false;
	for (size_t i = 0; i < header.e_phnum; i++)
		if (copy_out(elf, header.e_phoff + i * sizeof(part), &part, sizeof(part)) &&
		    part.p_type == PT_NOTE && slice(elf, part.p_offset, part.p_filesz, &notes) &&
		    has_pvh_note(notes))
			return true;
	return false;
}

static bool is_release(struct span text)
{
	for (size_t i = 0; i < text.len; i++)
		if (!isgraph((uint8_t)text.data[i]))
			return false;
	return text.len > 0 && isdigit((uint8_t)text.data[0]);
}

bool kernel_find_release(struct span elf, struct span *out)
{
	const struct span banner = SPAN("Linux version ");

	for (size_t at; (at = span_find(elf, banner)) != SIZE_MAX;) {
		elf = span_after(elf, at + banner.len);

		struct span rest = span_head(elf, RELEASE_MAX + 1);
		if (span_take_until(&rest, ' ', out) && is_release(*out))
			return true;
	}
	return false;
}

static bool read_section(struct span elf, const Elf64_Ehdr *header, size_t index, uint32_t *name_at,
                         struct span *contents)
{
	Elf64_Shdr section;

	if (!copy_out(elf, header->e_shoff + index * sizeof(section), &section, sizeof(section)))
		return false;
	*name_at = section.sh_name;
	return slice(elf, section.sh_offset, section.sh_size, contents);
}

static bool find_section(struct span elf, struct span terminated_name, struct span *out)
{
	struct span names, name;
	Elf64_Ehdr header;
	uint32_t name_at;

	if (!read_header(elf, &header) ||
	    !read_section(elf, &header, header.e_shstrndx, &name_at, &names))
		return false;
	for (size_t i = 0; i < header.e_shnum; i++)
		if (read_section(elf, &header, i, &name_at, out) &&
		    slice(names, name_at, terminated_name.len, &name) &&
		    span_equal(name, terminated_name))
			return true;
	return false;
}

bool module_find_info(struct span elf, const char *prefix, struct span *out)
{
	struct span info;

	if (!find_section(elf, SPAN(".modinfo\0"), &info))
		return false;
	while (span_take_item(&info, '\0', out))
		if (span_take_prefix(out, prefix))
			return true;
	return false;
}

char *module_name_of(struct span path)
{
	static const char *const endings[] = { ".ko", ".ko.gz", ".ko.xz", ".ko.zst" };
	struct span folder;

	while (span_take_until(&path, '/', &folder))
		;
	ARRAY_EACH(ending, endings) {
		if (!span_ends_with(path, *ending) || path.len == strlen(*ending))
			continue;
		char *name = span_dup(span_head(path, path.len - strlen(*ending)));

		/* To the kernel the two are alike. */
		for (char *dash; (dash = strchr(name, '-'));)
			*dash = '_';
		return name;
	}
	return NULL;
}
