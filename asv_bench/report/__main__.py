from asv_bench import frames, report

files = report.files(frames.load())
report.MACHINE_PAGES.mkdir(exist_ok=True)
for page in set(report.MACHINE_PAGES.glob("*.md")) - set(files):
    page.unlink()
for path, text in files.items():
    path.write_text(text, "utf-8")
    print(f"wrote {path}")
