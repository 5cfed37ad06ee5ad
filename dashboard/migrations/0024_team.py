from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dashboard", "0023_usage_over_time")]

    operations = [
        migrations.CreateModel(
            name="Team",
            fields=[("key", models.CharField(max_length=320, primary_key=True, serialize=False))],
            options={"abstract": False, "managed": False, "default_permissions": ()},
        )
    ]
