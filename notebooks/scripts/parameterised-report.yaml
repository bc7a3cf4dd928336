# Replies for 05-parameterised-report.ipynb, played when no model is set up. The calls in them really run.
- prompt: one sentence
  replies:
    - calls:
        - name: run_code
          arguments:
            code: |
              yearly = rows.groupby(rows.month.dt.year).revenue.sum()
              print(f"{region} took {yearly[2026]:,.0f} in 2026, {yearly[2026] / yearly[2025] - 1:+.0%} on 2025")
    - text: "{result}."
