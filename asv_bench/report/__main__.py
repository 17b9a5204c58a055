from asv_bench import frames, report

for path, text in report.files(frames.load()).items():
    path.write_text(text, "utf-8")
    print(f"wrote {path}")
