<?xml version="1.0" encoding="UTF-8"?>
{#- With no SITE_URL, MkDocs would list nothing. The addresses are then relative to this file. #}
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
{%- for file in pages %}
  <url><loc>{{ (file.page.canonical_url or file.page.url or "./") | e }}</loc></url>
{%- endfor %}
</urlset>
