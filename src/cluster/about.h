/* NOTE_POD: what every server must know of a sandbox's pods, even while it has none. */
#pragma once

#include "cluster/internal.h"

/* From the template's settings, and what its first pod has said of the image. */
json_t *about_new(json_t *template, struct span image);
/* -ENOTSUP if a newer hutch wrote it. */
int about_parse(const char *text, json_t **out, struct error *err);
void about_to_defaults(json_t *about, const struct egress *egress, struct guest_defaults *out);
void defaults_done(struct guest_defaults *defaults);
